// What the screens share: the frame in which they see rows and centers, and their verdicts.
//
// In the *frame*, points are moved by `shift` and multiplied by `frame_scale`, a power of two that keeps squares far
// from overflow and underflow. A *length* is a distance in this frame that obeys the triangle inequality: the L1
// distance for Manhattan, and otherwise the Euclidean one, which for unit vectors is sqrt(2 * cosine cost).

// A stored value in the frame. `gain` is the frame's scale times the row's scale, and `shift` is already scaled.
INLINE float framed(float value, float gain, float shift) { return fmaf(value, gain, -shift); }
INLINE float framed(double value, double gain, double shift) { return (float)(value * gain - shift); }

INLINE double framed_center(const double* center, const T* shift, double frame_scale, int j) {
  return center[j] * frame_scale - (SPARSE ? 0.0 : widen(shift[j]));
}

// In `found`: the row needs exact costs at every center. Below it, CONTEST - j: only at center j and at the runner-up.
enum { OPEN = -2, CONTEST = -3 };

// A row's three lowest scores in one run, and the places of the first two in its Line.
struct Top3 {
  float first, second, third;
  int winner, runner_up;

  INLINE void clear() {
    first = second = third = INF;
    winner = runner_up = 0;
  }
  INLINE void offer(float score, int center) {
    const int displaced = score < first ? winner : center;
    third = fminf(third, fmaxf(second, score));
    runner_up = score < second ? displaced : runner_up;
    second = fminf(second, fmaxf(first, score));
    winner = score < first ? center : winner;
    first = fminf(first, score);
  }
};

// A run's centers, in the order in which screens meet them.
struct Line {
  const int* centers;
  int k;

  // A faulty screen may name a place in the padding, and must live to be found out.
  INLINE int operator[](int place) const { return centers[place < k ? place : k - 1]; }
};

// What a screen proves about a row's Top3, as lengths. A NaN proves nothing.
struct Proof {
  float nearest, farthest;  // bounds on the first center's distance; the lower one holds for the other centers too
  float lead, third_lead;   // lower bounds on how much farther the second and third centers are
};

// A center's `path` so far, in the frame, and its drift (see plan.cu): in `all`, and as if only its run's `slow`
// centers had taken the latest step.
struct Drift {
  float path, all, slow;
};

// What is left of the lead in a row's key over the slow centers.
INLINE float slow_lead(float key, float slow_drift) { return (key - slow_drift * (1 + 0x1p-22f)) * (1 - 0x1p-22f); }

// Where a screen leaves its results. `labels`, `drifts` and `keys` are optional: a key is the lead that a row had when
// it was last screened, plus its center's drift at that time.
//
// A row with a lead needs no runner-up. In a run of over FEW_TO_PART centers, its place in `runners_up` holds the bits
// of its *reach* instead: an upper bound on its center's distance, less that center's path at the time.
#define VERDICTS const int* labels, const float* drifts, int* found, int* runners_up, float* keys
#define THESE_VERDICTS {labels, (const Drift*)drifts, found, runners_up, keys}

// Each verdict returns the number of exact costs that the row still needs.
struct Verdicts {
  const int* labels;
  const Drift* drifts;
  int *found, *runners_up;
  float* keys;

  // For a row that has met all the centers.
  INLINE int record(int64 at, const Line& line, const Top3& top3, const Proof& proof, bool unlabelled) const {
    if (unlabelled) {
      if (keys) keys[at] = INF;
      found[at] = -1;
      return 0;
    }
    const int winner = line[top3.winner];
    if (proof.lead > 0) {
      if (keys && line.k > FEW_TO_PART) keep_reach(at, winner, proof.farthest);
      return proved(at, winner, proof.lead);
    }
    return proof.third_lead > 0 ? contested(at, winner, line[top3.runner_up]) : left_open(at, line.k);
  }

  // For a row that has met only the fast centers. Its own center, which may be one of them, beats all the slow ones.
  INLINE int record_partial(int64 at, const Line& line, const Top3& top3, Proof proof) const {
    const int own = labels[at];
    const int winner = line[top3.winner];
    const float over_slow = slow_lead(keys[at], drifts[own].slow);
    if (winner == own) {
      if (proof.lead > over_slow) proof.lead = over_slow;
      return record(at, line, top3, proof, false);
    }
    const float farthest = (__int_as_float(runners_up[at]) + drifts[own].path * (1 + 0x1p-21f)) * (1 + 0x1p-21f);
    const float over_fast = (proof.nearest - farthest) * (1 - 0x1p-22f);
    if (over_fast > 0) return proved(at, own, fminf(over_fast, over_slow));
    const bool two_left = proof.lead > 0 || (proof.third_lead > 0 && line[top3.runner_up] == own);
    return two_left ? contested(at, winner, own) : left_open(at, line.k);
  }

  INLINE void keep_reach(int64 at, int center, float farthest) const {
    runners_up[at] = __float_as_int(farthest - drifts[center].path * (1 - 0x1p-21f));
  }
  INLINE int proved(int64 at, int center, float lead) const {
    if (keys) keys[at] = lead + drifts[center].all * (1 - 0x1p-21f);
    found[at] = center;
    return 0;
  }
  INLINE int contested(int64 at, int center, int rival) const {
    if (keys) keys[at] = -INF;
    found[at] = CONTEST - center;
    runners_up[at] = rival;
    return 2;
  }
  INLINE int left_open(int64 at, int k) const {
    if (keys) keys[at] = -INF;
    found[at] = OPEN;
    return k;
  }
};

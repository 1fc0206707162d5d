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

// A row's three lowest scores in one run, and the centers of the first two.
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

// Where a screen leaves its results. `keys` is optional: a key is the lead that a row had when it was last screened,
// plus its center's drift at that time.
#define VERDICTS const float* drifts, int* found, int* runners_up, float* keys
#define THESE_VERDICTS {drifts, found, runners_up, keys}

struct Verdicts {
  const float* drifts;
  int *found, *runners_up;
  float* keys;

  // The leads are lower bounds on how much farther the second and third centers are than the first; a NaN proves
  // nothing. Returns the number of exact costs that the row still needs, of its run's `k`.
  INLINE int record(int64 at, int start, int k, const Top3& top3, float lead, float third_lead,
                    bool unlabelled) const {
    const int winner = start + top3.winner;
    if (keys) keys[at] = unlabelled ? INF : lead > 0 ? lead + drifts[winner] * (1 - 0x1p-21f) : -INF;
    if (unlabelled || lead > 0) {
      found[at] = unlabelled ? -1 : winner;
      return 0;
    }
    if (third_lead > 0) {
      found[at] = CONTEST - winner;
      runners_up[at] = start + top3.runner_up;
      return 2;
    }
    found[at] = OPEN;
    return k;
  }
};

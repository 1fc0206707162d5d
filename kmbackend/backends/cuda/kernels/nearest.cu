// Nearest centres for all live runs in one pass: skip the rows that cannot have changed, screen the rest in float32,
// and settle in float64 what the screen cannot prove.
//
// A pass covers `count` slots. It takes those listed in `active` if that is given, and slot s stands for row ids[s] if
// `ids` is given. Its results are found[run][slot].

#define PASS const int* offsets, const int* live_runs, const int* counts, const int* active, int64 count

// In `found`: the row needs exact costs at every centre. Below it, CONTEST - j: only at centre j and at its rival.
enum { OPEN = -2, CONTEST = -3 };

// Lists the rows whose lead may be used up in any live run (Hamerly's test). A key is the lead that a row had when it
// was last screened, plus its centre's odometer at that time.
KERNEL(256, 1) sift_rows(const int* live_runs, int* counts, int64 count, const int* labels, const float* keys,
                         const float* odometers, int* active) {
  __shared__ int listed, start;
  const int runs = counts[LIVE_RUNS];
  for (int64 first = (int64)blockIdx.x * 256; runs && first < count; first += thread_count()) {
    const int64 row = first + threadIdx.x;
    bool stale = false;
    for (int place = 0; row < count && place < runs && !stale; place++) {
      const int64 at = live_runs[place] * count + row;
      const int label = labels[at];
      stale = !(keys[at] > (label < 0 ? 0.0f : odometers[label]));
    }
    if (threadIdx.x == 0) listed = 0;
    __syncthreads();
    const unsigned votes = __ballot_sync(ALL, stale);
    const int before = __shfl_sync(ALL, lane_index() == 0 ? atomicAdd(&listed, __popc(votes)) : 0, 0);
    __syncthreads();
    if (threadIdx.x == 0) start = atomicAdd(counts + ACTIVE_ROWS, listed);
    __syncthreads();
    if (stale) active[start + before + __popc(votes & ((1u << lane_index()) - 1))] = (int)row;
  }
}

// A row's three lowest scores in one run, and the centres of the first two.
struct Podium {
  float first, second, third;
  int winner, rival;

  INLINE void clear() { first = second = third = INF, winner = rival = 0; }
  INLINE void offer(float score, int centre) {
    const int displaced = score < first ? winner : centre;
    third = fminf(third, fmaxf(second, score));
    rival = score < second ? displaced : rival;
    second = fminf(second, fmaxf(first, score));
    winner = score < first ? centre : winner;
    first = fminf(first, score);
  }
};

// What a score proves about a length D, for a row of size X with m terms, where g = 1.125 (m + 32) 2^-24.
//
// The sum of m products, the centre's rounding and the last additions are off by at most g (3 X + D^2) in all, since
// the centre is no longer than sqrt(X) + D. For L1 they are off by at most g (X + D). The bounds are wider by another
// g D, for their own rounding and that of exact costs, and by the row's slip. Every test on them fails for a NaN.
struct Bounds {
  bool l1;
  float size, spread, give, slip;

  INLINE Bounds(bool l1, float size, float slip, float terms) : l1(l1), size(size) {
    const float g = (terms + 32) * (1.125f * 0x1p-24f);
    spread = (l1 ? g : 3 * g) * size, give = 2 * g, this->slip = g < 0.1f ? slip : INF;
  }
  INLINE float lower(float score) const {
    return (l1 ? score - spread : sqrtf(fmaxf((size + score) - spread, 0.0f))) * (1 - give) - slip;
  }
  INLINE float upper(float score) const {
    return (l1 ? score + spread : sqrtf((size + score) + spread)) * (1 + give) + slip;
  }
};

// Scores never leave shared memory: after each panel, a thread reads its row's scores run by run.
// `keys` and `barred` (a centre that each slot passes over, when there is one run) are optional.
KERNEL(128, 3) screen(ROWS, PASS, const int* ids, const int* barred, const T* shift, double zoom, const float* sizes,
                      const float* slips, int depth, const float* panels, const float* bias, const float* run_blurs,
                      const float* odometers, int* found, int* rivals, float* keys) {
  __shared__ float4 memory[PANEL * TILE / 4];
  __shared__ Tile tile;
  float* scores = (float*)memory;
  const Rows rows = THESE_ROWS;
  const bool l1 = metric == MANHATTAN;
  const int me = threadIdx.x, centres = counts[LIVE_CENTRES];
  const int64 listed = active ? counts[ACTIVE_ROWS] : count;
  for (int64 top = (int64)blockIdx.x * TILE; centres && top < listed; top += thread_count()) {
    const int64 entry = lesser(top + me, listed - 1);
    const int slot = active ? active[entry] : (int)entry, row = ids ? ids[slot] : slot;
    tile.begins[me] = rows.begin(row);
    tile.lengths[me] = top + me < listed ? rows.length(row) : 0;
    tile.gains[me] = (T)(rows.factor(row) * zoom);
    Podium podium;
    podium.clear();
    int place = 0, taken = 0;  // the run in hand, and how many of its centres it has seen
    for (int first = 0; first < centres; first += PANEL) {
      const float* panel = panels + (int64)first * depth;
      const int width = (int)lesser(PANEL, centres - first);
      __syncthreads();
      if (l1 && width > 32) score_tile<true, 2>(rows, tile, shift, depth, panel, bias + first, scores);
      else if (l1) score_tile<true, 1>(rows, tile, shift, depth, panel, bias + first, scores);
      else if (width > 32) score_tile<false, 2>(rows, tile, shift, depth, panel, bias + first, scores);
      else score_tile<false, 1>(rows, tile, shift, depth, panel, bias + first, scores);
      __syncthreads();
      if (top + me >= listed) continue;
      if (barred && barred[slot] >= first && barred[slot] < first + width) {
        scores[(barred[slot] - first) * TILE + me] = INF;
      }
      // Long sparse centres add rounding to exact costs, which counts as more terms.
      const Bounds bounds(l1, sizes[row], slips[row], (float)(tile.lengths[me] + d / 4096));
      const bool unlabelled = rows.unlabelled(row);
      for (int j = 0; j < width;) {
        const int run = live_runs[place], start = offsets[run], k = offsets[run + 1] - start;
        const int end = (int)lesser(width, j + k - taken);
#pragma unroll 4
        for (; j < end; j++) podium.offer(scores[j * TILE + me], taken++);
        if (taken < k) break;
        const int64 at = run * count + slot;
        const int winner = start + podium.winner;
        const float farthest = bounds.upper(podium.first) + 2 * run_blurs[run];
        const float lead = bounds.lower(podium.second) - farthest;
        if (unlabelled) found[at] = -1;
        else if (lead > 0) found[at] = winner;
        else if (bounds.lower(podium.third) > farthest) found[at] = CONTEST - winner, rivals[at] = start + podium.rival;
        else found[at] = OPEN;
        if (keys) keys[at] = unlabelled ? INF : lead > 0 ? lead + odometers[winner] * (1 - 0x1p-21f) : -INF;
        podium.clear();
        place++, taken = 0;
      }
    }
    __syncthreads();
  }
}

// Replaces the screen's doubts with labels. A warp looks at 32 slots, then works on each doubtful one together.
KERNEL(256, 4) settle(ROWS, PASS, CENTRES, const int* ids, const int* barred, const int* rivals, int* found) {
  const Rows rows = THESE_ROWS;
  const int runs = counts[LIVE_RUNS], team = lane_index() / TEAM;
  const int64 listed = active ? counts[ACTIVE_ROWS] : count, chunks = (listed + 31) / 32;
  for (int64 warp = thread_index() / 32; warp < chunks * runs; warp += thread_count() / 32) {
    const Task task(warp, chunks, runs);
    const int run = live_runs[task.run];
    const int64 entry = task.chunk * 32 + lane_index();
    const int own_slot = entry >= listed ? 0 : active ? active[entry] : (int)entry;
    const int own_verdict = entry >= listed ? 0 : found[run * count + own_slot];
    for (unsigned doubts = __ballot_sync(ALL, own_verdict <= OPEN); doubts; doubts &= doubts - 1) {
      const int owner = __ffs(doubts) - 1;
      const int slot = __shfl_sync(ALL, own_slot, owner), verdict = __shfl_sync(ALL, own_verdict, owner);
      const int start = offsets[run], candidates = verdict == OPEN ? offsets[run + 1] - start : 2;
      double least = INF;
      int label = start;
      for (int first = 0; first < candidates; first += TEAMS) {
        const int j = (int)lesser(first + team, candidates - 1);
        const int centre = verdict == OPEN ? start + j : j == 0 ? CONTEST - verdict : rivals[run * count + slot];
        const double exact = cost(rows, ids ? ids[slot] : slot, centres, origins, centre);
        if (barred && barred[slot] == centre) continue;
        if (exact < least || (exact == least && centre < label)) least = exact, label = centre;
      }
#pragma unroll
      for (int step = TEAM; step < 32; step *= 2) {
        const double other = __shfl_xor_sync(ALL, least, step);
        const int other_label = __shfl_xor_sync(ALL, label, step);
        if (other < least || (other == least && other_label < label)) least = other, label = other_label;
      }
      if (lane_index() == owner) found[run * count + slot] = label;
    }
  }
}

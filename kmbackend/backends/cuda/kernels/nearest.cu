// The float32 screen. What it cannot prove is left to settle.cu.

// What a score proves about a length D, for a row of size X with m terms, where g = 1.125 (m + 32) 2^-24.
//
// The sum of m products, the center's rounding and the last additions are off by at most g (3 X + D^2) in all, since
// the center is no longer than sqrt(X) + D. For centers no longer than C, g C (C + 2 sqrt(X)) and the rounding of X
// hold too. For L1 they are off by at most g (X + D). The bounds are wider by another g D, for their own rounding and
// that of exact costs, and by the row's error. Every test on them fails for a NaN.
struct Bounds {
  bool l1;
  float size, spread, give, row_error;

  INLINE Bounds(bool l1, float size, float row_error, float terms, float radius) : l1(l1), size(size) {
    const float g = (terms + 32) * (1.125f * 0x1p-24f);
    spread = l1 ? g * size : fminf(3 * g * size, g * radius * (radius + 2 * sqrtf(size)) + 0x1p-22f * size);
    give = 2 * g;
    this->row_error = g < 0.1f ? row_error : INF;
  }
  INLINE float lower(float score) const {
    return (l1 ? score - spread : sqrtf(fmaxf((size + score) - spread, 0.0f))) * (1 - give) - row_error;
  }
  INLINE float upper(float score) const {
    return (l1 ? score + spread : sqrtf((size + score) + spread)) * (1 + give) + row_error;
  }
};

// Scores never leave shared memory: after each panel, a thread reads its row's scores run by run.
// `exclude` is optional: a center that each slot passes over, when there is one run. `misproved` is given when the
// lists are those of the tensor screen's doubts, and is set if `found` names a center that this screen can rule out.
KERNEL(128, 3) screen(ROWS, PASS, const int* ids, const int* exclude, const T* shift, double frame_scale,
                      const float* sizes, const float* row_errors, int depth, const float* panels, const float* bias,
                      const int* lineup, const float* run_plans, VERDICTS, bool* misproved) {
  __shared__ float4 memory[PANEL * TILE / 4];
  __shared__ Tile tile;
  __shared__ Tour tour;
  float* scores = (float*)memory;
  const Rows rows = THESE_ROWS;
  const Verdicts verdicts = THESE_VERDICTS;
  const bool l1 = metric == MANHATTAN;
  const int me = threadIdx.x;
  const Group& group = tour.group;
  const RunPlan* plans = (const RunPlan*)run_plans;
  tour.start(THIS_PASS);
  while (tour.advance(TILE, !misproved, plans)) {
    const bool present = me < group.slots.count;
    const int slot = group.slots[me];
    const int row = ids ? ids[slot] : slot;
    tile.begins[me] = rows.begin(row);
    tile.lengths[me] = present ? rows.length(row) : 0;
    tile.gains[me] = (T)(rows.factor(row) * frame_scale);
    Top3 top3;
    top3.clear();
    int place = group.place;  // of the run in hand
    int taken = 0;            // its centers seen so far
    // A run that is scored alone may begin anywhere in a panel. What is read beyond the panel's edge is never used.
    for (int next = group.first_center, last = next + group.centers; next < last; next += PANEL - next % PANEL) {
      const int first = next & ~7;
      const int width = (int)lesser(PANEL - first % PANEL, last - first);
      const float* panel = panels + (int64)(first - first % PANEL) * depth + first % PANEL;
      __syncthreads();
      if (l1 && width > 32) score_tile<true, 2>(rows, tile, shift, depth, panel, bias + first, scores);
      else if (l1) score_tile<true, 1>(rows, tile, shift, depth, panel, bias + first, scores);
      else if (width > 32) score_tile<false, 2>(rows, tile, shift, depth, panel, bias + first, scores);
      else score_tile<false, 1>(rows, tile, shift, depth, panel, bias + first, scores);
      __syncthreads();
      if (!present) continue;
      if (exclude && exclude[slot] >= first && exclude[slot] < first + width) {
        scores[(exclude[slot] - first) * TILE + me] = INF;
      }
      // Long sparse centers add rounding to exact costs, which counts as more terms.
      const float terms = (float)(tile.lengths[me] + d / 4096);
      const float size = sizes[row];
      const float row_error = row_errors[row];
      const bool unlabelled = rows.unlabelled(row);
      for (int j = next - first; j < width;) {
        const int run = live_runs[place];
        const int k = offsets[run + 1] - offsets[run];
        const int met = group.partial ? group.centers : k;
        const int end = (int)lesser(width, j + met - taken);
#pragma unroll 4
        for (; j < end; j++) top3.offer(scores[j * TILE + me], taken++);
        if (taken < met) break;
        const Bounds bounds(l1, size, row_error, terms, plans[run].radius);
        Proof proof;
        proof.nearest = bounds.lower(top3.first) - 2 * plans[run].center_error;
        proof.farthest = bounds.upper(top3.first) + 2 * plans[run].center_error;
        proof.lead = bounds.lower(top3.second) - proof.farthest;
        proof.third_lead = bounds.lower(top3.third) - proof.farthest;
        const Line line = {lineup + plans[run].first_center, k};
        const int64 at = run * count + slot;
        if (misproved && !unlabelled) {
          const int claimed = found[at];
          const bool beaten = proof.lead > 0 || (proof.third_lead > 0 && claimed != line[top3.runner_up]);
          if (claimed > OPEN && claimed != line[top3.winner] && beaten) *misproved = true;
        }
        if (group.partial) verdicts.record_partial(at, line, top3, proof);
        else verdicts.record(at, line, top3, proof, unlabelled);
        top3.clear();
        place++;
        taken = 0;
      }
    }
    __syncthreads();
  }
}

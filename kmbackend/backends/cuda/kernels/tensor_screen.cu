// The first screen of dense Euclidean and cosine rows, in float16 on tensor cores. Like the float32 one, it only proves
// labels. A warp holds 32 rows in registers, while the block streams the centers through shared memory.
//
// Unless WIDE, a row is one chunk and is read once. A wide row is read again, chunk by chunk, for each STRIPS strips.
// AT_ONCE strips are summed at the same time.

static_assert(STRIPS % AT_ONCE == 0 && (!WIDE || STRIPS == AT_ONCE), "sums must last through a row's chunks");

#define HALF_TILE 256     // threads in a block, and its rows
#define SECTION 64        // strips whose centers are told apart by the low bits of a key
#define PLACES (8 * SECTION)
#define NO_KEY 0x7f800000
#define SLACK 0x1p-19f    // for the rounding of the bounds themselves, with their quick roots and quotients
#define EXACT_COST 16     // of a float64 cost, in float32 scores

INLINE int least(int a, int b) { return a < b ? a : b; }
INLINE int most(int a, int b) { return a > b ? a : b; }

// The three lowest keys. A key is the bits of a squared length, with a center's place for the last few. Those that
// rounding made negative are out of order among themselves, and all count as zero.
struct LowestKeys {
  int first, second, third;

  INLINE void clear() { first = second = third = NO_KEY; }

  // Takes in two keys in ascending order.
  INLINE void merge(int low, int high) {
    third = least(third, least(most(second, low), most(first, high)));
    second = least(second, least(high, most(first, low)));
    first = least(first, low);
  }

  // Two lanes that each hold part of two rows end with one row each: the lane with `bit` set gets the odd one.
  static INLINE LowestKeys trade(const LowestKeys& even, const LowestKeys& odd, int bit) {
    LowestKeys kept = threadIdx.x & bit ? odd : even;
    const LowestKeys given = threadIdx.x & bit ? even : odd;
    kept.merge(__shfl_xor_sync(ALL, given.first, bit), __shfl_xor_sync(ALL, given.second, bit));
    kept.third = least(kept.third, __shfl_xor_sync(ALL, given.third, bit));
    return kept;
  }
};

INLINE int key_of(float squared, int place) { return (__float_as_int(squared) & -PLACES) | place; }
INLINE float squared_of(int key) { return __int_as_float(most(key, 0) & -PLACES); }

// To within four units in the last place, and never under 2^-50. It is no number if the square is infinite.
INLINE float quick_root(float square) {
  const float kept = square < 0x1p-100f ? 0x1p-100f : square;
  return kept * rsqrtf(kept);
}

// What scores prove about a row x, in the units of the float16 copies.
//
// A score is the squared length between the rounded points. With m terms and a center of length up to C, its sum is off
// by at most g C (C + 2 |x|) in any order and even if truncated, where g = 1.125 (m + 32) 2^-22; the row's size and the
// key lose a little more. Rounding a center changes a length by at most its error. Rounding the row by e changes each
// length by at most e, and the difference of two squared lengths by at most 2 e (C + C'); the better of the two counts.
struct HalfBounds {
  float size, row_error, g;

  INLINE HalfBounds(float size, float row_error, int terms)
      : size(size), row_error(row_error), g((terms + 32) * (1.125f * 0x1p-22f)) {}

  INLINE float spread(const HalfCenter& center) const {
    return g < 0.1f ? g * center.radius * (center.radius + 2 * quick_root(size)) + 0x1p-22f * size : INF;
  }
  // Bounds on the length from the rounded row to a center with this score.
  INLINE float upper(float score, const HalfCenter& center) const {
    return (quick_root(score * (1 + PLACES * 0x1p-23f) + spread(center)) + center.error) * (1 + SLACK);
  }
  INLINE float lower(float score, const HalfCenter& center) const {
    return quick_root(fminf(score, 0x1p100f) - spread(center)) * (1 - SLACK) - center.error;
  }
  // How much farther a center with this score is than the winner. It is not above zero if anything is no number.
  INLINE float lead(float best, const HalfCenter& winner, float score, const HalfCenter& other) const {
    const float near = upper(best, winner);
    const float far = lower(score, other);
    if (!(far > near)) return 0;
    const float squares_apart = (far - near) * (far + near) - 2 * row_error * (winner.radius + other.radius);
    return fmaxf(far - near - 2 * row_error, __fdividef(squares_apart, far + near + 2 * row_error));
  }
};

// Starts to copy a stage of centers, and the biases of its strips.
INLINE void fetch_stage(Halves* to, const unsigned* stages, const float* bias, int strip, int chunk, int all_strips) {
  const Halves* from = (const Halves*)stages + ((int64)chunk * all_strips + strip) * (STEPS * 32);
#pragma unroll
  for (int first = 0; first < STAGE; first += HALF_TILE) {
    if (first + threadIdx.x < STAGE) start_copy(to + first + threadIdx.x, from + first + threadIdx.x);
  }
  if (threadIdx.x < 2 * STRIPS) start_copy(to + STAGE + threadIdx.x, bias + 8 * strip + 4 * threadIdx.x);
}

// A lane's share of one chunk of four rows, as it lies in memory.
struct RowChunk {
  Halves steps[4][STEPS];

  INLINE void load(const unsigned* halves, int own_row, int chunk, int chunks) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int64 row = __shfl_sync(ALL, own_row, (lane_index() & ~3) + i);
      const Halves* from = (const Halves*)halves + (row * chunks + chunk) * (4 * STEPS) + threadIdx.x % 4;
#pragma unroll
      for (int step = 0; step < STEPS; step++) steps[i][step] = from[4 * step];
    }
  }
};

// The same as `mma` takes it, in neighbouring registers: [step][half of the step][two of the rows].
struct RowFragments {
  unsigned at[STEPS][2][2][4];

  // A chunk that is kept goes through a shuffle to its own lane. That pins each value to its new register; after a
  // plain copy, the assembler would move it there anew for every product.
  INLINE void take(const RowChunk& chunk) {
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
#pragma unroll
      for (int i = 0; i < 16; i++) {
        const int row = i / 4;
        const int pair = i % 4;
        const unsigned value = chunk.steps[row][step].pairs[pair];
        at[step][pair / 2][row / 2][pair % 2 * 2 + row % 2] = WIDE ? value : __shfl_sync(ALL, value, lane_index());
      }
    }
  }

  INLINE void add_products(const Halves* strips, float (&sums)[AT_ONCE][2][4]) const {
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
#pragma unroll
      for (int j = 0; j < AT_ONCE; j++) {
        const Halves center = strips[(j * STEPS + step) * 32 + lane_index()];
#pragma unroll
        for (int i = 0; i < 4; i++) mma(sums[j][i % 2], at[step][i / 2][i % 2], center.pairs + i / 2 * 2);
      }
    }
  }
};

// What a thread keeps for the verdicts on its row. It waits in shared memory, as the registers are full.
struct RowState {
  float size, half_error, frame_error;
  int unlabelled;
  int slot;
  int owed;  // exact costs that are left to do
  Top3 top3;

  // What its scores prove, in the frame. `each` has the lined-up centers.
  INLINE Proof prove(const Top3& scores, const RunPlan& plan, const HalfCenter* each, float gain, int terms) const {
    const HalfBounds bounds(size, half_error, terms);
    const HalfCenter any = {plan.radius * gain + plan.half_error, plan.half_error};
    const float shrink = __fdividef(1 - SLACK, gain);
    const float error = 2 * (plan.center_error + frame_error);
    const auto lead_over = [&](const HalfCenter& winner, float score, const HalfCenter& other) {
      return bounds.lead(scores.first, winner, score, other) * shrink - error;
    };
    Proof proof;
    proof.nearest = (bounds.lower(scores.first, any) - half_error - quick_root(0)) * shrink - error;
    proof.farthest = (bounds.upper(scores.first, any) + half_error) * shrink * (1 + 2 * SLACK) + error;
    proof.lead = proof.third_lead = lead_over(any, scores.second, any);
    if (proof.lead > 0) return proof;
    each += plan.first_center;  // a few far centers should not put the rows of the others in doubt
    proof.third_lead = lead_over(each[scores.winner], scores.third, any);
    const float lead = lead_over(each[scores.winner], scores.second, each[scores.runner_up]);
    proof.lead = lead > 0 && proof.third_lead > 0 ? fminf(lead, proof.third_lead) : 0.0f;
    return proof;
  }
};

// Each thread gives the verdicts on one row, and four neighbours share the scoring of theirs. A row whose doubts would
// cost more in float64 than all its scores in float32 is listed in `doubtful`, under the first run of its group. So is
// every RECHECK-th row from `rechecked` on, to have its proofs checked. `scale` is given only under cosine.
KERNEL(256, RESIDENT_BLOCKS) tensor_screen(PASS, const int* ids, const double* scale, const float* row_errors,
                                           const float* largest_size, int row_chunks, const unsigned* halves,
                                           const float* sizes, const float* errors, int all_strips,
                                           const unsigned* stages, const float* bias, const float* half_centers,
                                           const int* lineup, const float* run_plans, VERDICTS, int rechecked,
                                           int* doubtful, int* doubtful_rows) {
  __shared__ Halves memory[2][STAGE + 2 * STRIPS];
  __shared__ RowState row_states[HALF_TILE];
  __shared__ Tour tour;
  const Group& group = tour.group;
  const Verdicts verdicts = THESE_VERDICTS;
  const RunPlan* plans = (const RunPlan*)run_plans;
  const int chunks = WIDE ? row_chunks : 1;
  const int t = threadIdx.x % 4;
  RowState& x = row_states[threadIdx.x];
  const auto prove = [&](const Top3& top3, int run) {
    return x.prove(top3, plans[run], (const HalfCenter*)half_centers, half_gain(*largest_size), chunks * STEPS * 32);
  };
  tour.start(THIS_PASS);
  while (tour.advance(HALF_TILE, true, plans)) {
    const int end = group.first_strip + group.strips;
    int turn = 0;
    fetch_stage(memory[turn], stages, bias, group.first_strip, 0, all_strips);
    const int slot = group.slots[threadIdx.x];
    const int row = ids ? ids[slot] : slot;
    x = {sizes[row], errors[row], row_errors[row], scale && scale[row] == 0, slot, 0};
    x.top3.clear();
    RowChunk coming;
    coming.load(halves, row, 0, chunks);
    RowFragments held;
    held.take(coming);
    float shared_sizes[4];
    LowestKeys lowest[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      shared_sizes[i] = __shfl_sync(ALL, sizes[row], (lane_index() & ~3) + i);
      lowest[i].clear();
    }
    int place = group.place;  // of the run in hand
    int taken = 0;            // its centers seen so far
    int run = live_runs[place];
    int k = least(group.centers, offsets[run + 1] - offsets[run]);  // that the rows meet

    // The lanes' keys go to the rows' own threads at the end of a section, and make a verdict at the end of a run.
    // The verdicts on partial rows wait until the loop is over, when registers are free.
    const auto close_section = [&] {
      const LowestKeys own = LowestKeys::trade(LowestKeys::trade(lowest[0], lowest[1], 1),
                                               LowestKeys::trade(lowest[2], lowest[3], 1), 2);
#pragma unroll
      for (int i = 0; i < 4; i++) lowest[i].clear();
      const int before = (taken - 1) & -PLACES;
      Top3 top3 = x.top3;
      top3.offer(squared_of(own.first), before + (own.first & (PLACES - 1)));
      top3.offer(squared_of(own.second), before + (own.second & (PLACES - 1)));
      top3.third = fminf(top3.third, squared_of(own.third));
      if (taken < k || group.partial) {
        x.top3 = top3;
        return;
      }
      const int next_run = live_runs[least(place + 1, counts[LIVE_RUNS] - 1)];
      const int next_k = offsets[next_run + 1] - offsets[next_run];
      const Proof proof = prove(top3, run);
      if (threadIdx.x < group.slots.count) {
        const Line line = {lineup + plans[run].first_center, k};
        x.owed += verdicts.record(run * count + x.slot, line, top3, proof, x.unlabelled);
      }
      x.top3.clear();
      taken = 0;
      place++;
      run = next_run;
      k = next_k;
    };

    for (int strip = group.first_strip; strip < end; strip += STRIPS) {
      const Halves* stage;
      // Waits for the stage that is due, and sends for the one after it.
      const auto next_stage = [&](int chunk) {
        finish_copies();
        __syncthreads();
        stage = memory[turn];
        turn ^= 1;
        if (chunk + 1 < chunks) fetch_stage(memory[turn], stages, bias, strip, chunk + 1, all_strips);
        else if (strip + STRIPS < end) fetch_stage(memory[turn], stages, bias, strip + STRIPS, 0, all_strips);
      };
      next_stage(0);
#pragma unroll 1
      for (int first = 0; first < STRIPS && strip + first < end; first += AT_ONCE) {
        const float* biases = (const float*)(stage + STAGE) + 8 * first + 2 * t;
        float sums[AT_ONCE][2][4];
#pragma unroll
        for (int j = 0; j < AT_ONCE; j++) {
#pragma unroll
          for (int i = 0; i < 8; i++) sums[j][i / 4][i % 4] = biases[8 * j + i % 2];
        }
        for (int chunk = 0; chunk < chunks; chunk++) {
          if (chunk) next_stage(chunk);
          if (WIDE) coming.load(halves, row, chunk + 1 < chunks ? chunk + 1 : 0, chunks);
          held.add_products(stage + first * STEPS * 32, sums);
          if (WIDE) held.take(coming);
        }
#pragma unroll
        for (int j = 0; j < AT_ONCE; j++) {
          const int center = (taken & (PLACES - 1)) + 2 * t;
#pragma unroll
          for (int i = 0; i < 4; i++) {
            const int a = key_of(fmaf(sums[j][i / 2][i % 2 * 2], -2.0f, shared_sizes[i]), center);
            const int b = key_of(fmaf(sums[j][i / 2][i % 2 * 2 + 1], -2.0f, shared_sizes[i]), center + 1);
            lowest[i].merge(least(a, b), most(a, b));
          }
          taken += 8;
          if ((taken >= k || taken % PLACES == 0) && strip + first + j < end) close_section();
        }
      }
    }
    const int first_run = live_runs[group.place];
    const int centers = group.partial ? offsets[first_run + 1] - offsets[first_run] : group.centers;
    if (group.partial && threadIdx.x < group.slots.count) {
      const Top3 top3 = x.top3;
      const Proof proof = prove(top3, first_run);
      x.owed = verdicts.record_partial(first_run * count + x.slot, {lineup + group.first_center, centers}, top3, proof);
    }
    const bool sampled = threadIdx.x < group.slots.count && (group.slots.first + threadIdx.x) % RECHECK == rechecked;
    if (sampled || (int64)x.owed * EXACT_COST > most(centers, PANEL / 2)) {
      doubtful[first_run * count + atomicAdd(doubtful_rows + first_run, 1)] = x.slot;
    }
    __syncthreads();
  }
}

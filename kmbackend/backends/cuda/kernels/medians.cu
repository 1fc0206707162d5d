// Medians from columns that were sorted once. Each coordinate has a *pivot*: the old center, or zero for sparse rows,
// whose implicit zeros then need no visit. One pass weighs the members on either side of the pivot. If a side holds
// half the weight, a warp walks into it along the sorted column; when centers move little, the walk is short.

// What columns are sorted by. Dense: keys[column - first][row] for `width` columns. Sparse: the key and the row of each
// stored value.
KERNEL(256, 1) sort_keys(ROWS, int64 n, int first, int width, double* keys, int* owners) {
  const Rows rows = THESE_ROWS;
#if SPARSE
  for (int64 row = thread_index() / 32; row < n; row += thread_count() / 32) {
    for (int64 at = indptr[row] + lane_index(); at < indptr[row + 1]; at += 32) {
      keys[at] = rows.stored(at) * rows.factor(row);
      owners[at] = (int)row;
    }
  }
#else
  for (int64 cell = thread_index(); cell < n * width; cell += thread_count()) {
    keys[cell % width * n + cell / width] = rows.at(cell / width, first + (int)(cell % width));
  }
#endif
}

// Adds to sides[cluster][0 or 1][limb][column] the weight of the members below or above the pivot.
KERNEL(256, 3) weigh_sides(ROWS, int64 n, const int* labels, int runs, const bool* live, const double* centers,
                           const double* weights, const double* constants, int limbs, double* sides) {
  __shared__ Moves moves;
  const Rows rows = THESE_ROWS;
  const int64 chunks = parts_of(n, CHUNK);
  const int64 side = (int64)limbs * d;
  for (int64 block = blockIdx.x; block < chunks * runs; block += gridDim.x) {
    const Task task(block, chunks, runs);
    if (!live[task.run]) continue;
    const Slots slots = Slots::piece(nullptr, n, task.chunk, CHUNK);
    const int total = sort_chunk(moves, slots, nullptr, labels + task.run * n, nullptr, nullptr);
    moves.share(total, [&](int cluster, int begin, int end) {
      double* own = sides + cluster * 2 * side;
#if SPARSE
      for (int move = begin; move < end; move++) {
        const int row = moves.rows[move];
        const double w = weights ? weights[row] : 1.0;
        for (int64 entry = indptr[row] + lane_index(); entry < indptr[row + 1]; entry += 32) {
          const double x = rows.stored(entry) * rows.factor(row);
          if (x != 0) send(w, 1.0, constants + limbs, limbs, own + (x > 0) * side + indices[entry], d);
        }
      }
#else
      // Limb by limb: without weights, only the first is not zero.
      for (int limb = 0; limb < (weights ? limbs : 1); limb++) {
        for (int first = lane_index(); first < d; first += 128) {
          double pivot[4], below[4] = {}, above[4] = {};
#pragma unroll
          for (int i = 0; i < 4; i++) pivot[i] = centers[(int64)cluster * d + lesser(first + 32 * i, d - 1)];
#pragma unroll 2
          for (int move = begin; move < end; move++) {
            const int row = moves.rows[move];
            double w = 1.0;
            double rest = weights ? weights[row] : 0.0;
#pragma unroll 1
            for (int coarser = 0; weights && coarser <= limb; coarser++) w = take_limb(rest, constants[limbs + coarser]);
#pragma unroll
            for (int i = 0; i < 4; i++) {
              const double x = first + 32 * i < d ? rows.at(row, first + 32 * i) : pivot[i];
              below[i] += x < pivot[i] ? w : 0.0;
              above[i] += x > pivot[i] ? w : 0.0;
            }
          }
#pragma unroll
          for (int i = 0; i < 4; i++) {
            if (below[i] != 0) atomicAdd(own + (int64)limb * d + first + 32 * i, below[i]);
            if (above[i] != 0) atomicAdd(own + side + (int64)limb * d + first + 32 * i, above[i]);
          }
        }
      }
#endif
    });
  }
}

// One cluster's view of one sorted column. The whole warp calls its methods.
struct Column {
  Rows rows;
  const int *order, *labels;
  const double* weights;
  int length, column, cluster;

  // The first place whose value is above the pivot, or with `above` false, not below it.
  INLINE int boundary(double pivot, bool above) const {
    int low = 0;
    for (int high = length; low < high;) {
      const int middle = low + (high - low) / 2;
      const double x = rows.at(order[middle], column);
      if (above ? x <= pivot : x < pivot) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  // Walking up or down from the pivot, the value of the member with which the weight passed exceeds `limit`.
  // `nearer` gets the same for a limit that is a little lower.
  INLINE double walk(double pivot, bool up, double lower_limit, double limit, double& nearer) const {
    const int start = boundary(pivot, up);
    const int steps = up ? length - start : start;
    double passed = 0;
    int early = -1;
    int last = -1;
    bool arrived = false;
    for (int64 first = 0; first < steps && !arrived; first += 128) {
      int row[4];
      double w[4];
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const int64 step = first + 32 * i + lane_index();
        row[i] = step < steps ? order[up ? start + step : start - 1 - step] : -1;
      }
#pragma unroll
      for (int i = 0; i < 4; i++) w[i] = row[i] >= 0 && labels[row[i]] == cluster;
#pragma unroll
      for (int i = 0; i < 4; i++) w[i] = weights && w[i] > 0 ? weights[row[i]] : w[i];
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const unsigned members = __ballot_sync(ALL, w[i] > 0);
        if (!members || arrived) continue;
        double through = __popc(members << (31 - lane_index()));
        if (weights) {
          through = w[i];
          for (int step = 1; step < 32; step *= 2) {
            const double earlier = __shfl_up_sync(ALL, through, step);
            if (lane_index() >= step) through += earlier;
          }
        }
        const unsigned close = __ballot_sync(ALL, w[i] > 0 && passed + through > lower_limit);
        if (close && early < 0) early = __shfl_sync(ALL, row[i], __ffs(close) - 1);
        const unsigned beyond = __ballot_sync(ALL, w[i] > 0 && passed + through > limit);
        last = __shfl_sync(ALL, row[i], beyond ? __ffs(beyond) - 1 : 31 - __clz(members));
        arrived = beyond;
        passed += __shfl_sync(ALL, through, 31);
      }
    }
    const double value = last < 0 ? pivot : rows.at(last, column);
    nearer = early < 0 ? value : rows.at(early, column);
    return value;
  }
};

// Column j is order[starts[j]:starts[j + 1]]. A warp takes `batch` coordinates (1 or 32) at a time, and walks for those
// that move; `fresh` starts as the old centers.
KERNEL(256, 3) median_centers(ROWS, int64 n, const int* order, const int64* starts, const int* labels, int clusters,
                              const int* run_of, const bool* live, const double* weights, const double* sides,
                              const double* cluster_weights, int limbs, int batch, double* fresh) {
  const int64 batches = (d + batch - 1) / batch;
  for (int64 warp = thread_index() / 32; warp < batches * clusters; warp += thread_count() / 32) {
    const int cluster = (int)(warp / batches);
    const int first = (int)(warp % batches) * batch;
    const int own = first + lane_index();
    // A little under half, so that a split that is even to within rounding counts as even.
    const double weight = limb_sum(cluster_weights + (int64)cluster * limbs, limbs, 1);
    const double half = weight / 2 * (1 - EVEN_SPLIT);
    if (!live[run_of[cluster]] || weight <= 0) continue;
    const bool valid = lane_index() < batch && own < d;
    double* center = fresh + (int64)cluster * d;
    double own_below = 0;
    double own_above = 0;
    double value = 0;
    if (valid) {
      own_below = limb_sum(sides + (int64)cluster * 2 * limbs * d + own, limbs, d);
      own_above = limb_sum(sides + ((int64)cluster * 2 + 1) * limbs * d + own, limbs, d);
      if (!SPARSE) value = center[own];
    }
    for (unsigned moving = __ballot_sync(ALL, own_below >= half || own_above >= half); moving; moving &= moving - 1) {
      const int owner = __ffs(moving) - 1;
      const int j = first + owner;
      const double below = __shfl_sync(ALL, own_below, owner);
      const double above = __shfl_sync(ALL, own_above, owner);
      const double pivot = __shfl_sync(ALL, value, owner);
      const Column column = {THESE_ROWS, order + starts[j], labels + run_of[cluster] * n, weights,
                             (int)(starts[j + 1] - starts[j]), j, cluster};
      double middles[2] = {pivot, pivot};  // the lower median and the upper
#pragma unroll
      for (int up = 0; up < 2; up++) {
        const double side = up ? above : below;
        if (side < half) continue;
        double nearer;
        middles[up] = column.walk(pivot, up, side - (weight - half), side - half, nearer);
        if (side > weight - half) middles[1 - up] = nearer;
      }
      if (lane_index() == owner) value = (middles[0] + middles[1]) / 2;
    }
    if (valid) center[own] = value;
  }
}

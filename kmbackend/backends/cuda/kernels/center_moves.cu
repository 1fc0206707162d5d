// Moves of whole centers, with the arithmetic and the ties of engine/search/center_moves.py.

// What becomes of a center. Each is the number of a center, or -1.
struct Move {
  int partner;  // its nearest neighbour, or itself
  int split;    // the one of which it becomes a half, which may be itself
  int joiner;   // the first that gives up its rows to it
};

struct MoveGauges {
  double size, axis_cost, partner_cost;
};

// A block for each center.
KERNEL(256, 4) gauge_moves(const double* centers, const double* axes, const double* sizes, const double* spans, int d,
                           int metric, double* gauges, int* moves) {
  __shared__ Cheapest by_warp[8];
  const int own = blockIdx.x;
  const int k = gridDim.x;
  const double* center = centers + (int64)own * d;
  const double axis_cost = block_sum([&](int j) { return difference_cost(metric, axes[(int64)own * d + j]); }, d);
  const double scale = metric == COSINE ? inverse_length(block_sum([&](int j) { return center[j] * center[j]; }, d)) : 1;
  Cheapest cheapest = {INF, k};
  for (int first = threadIdx.x / 32 * 4; first < k; first += 32) {
    const int other = (int)lesser(first + lane_index() / 8, k - 1);
    const double sum = team_sum([&](int j) {
      const double c = centers[(int64)other * d + j];
      return metric == COSINE ? center[j] * scale * c : difference_cost(metric, center[j] - c);
    }, d);
    if (other != own) cheapest.offer(metric != COSINE ? sum : sum > 1.0 ? 0.0 : 1.0 - sum, other);
  }
  cheapest.agree<8, 32>();
  if (lane_index() == 0) by_warp[threadIdx.x / 32] = cheapest;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < 8; warp++) cheapest.offer(by_warp[warp].cost, by_warp[warp].center);
  const bool alone = scale == 0 || cheapest.center == k;
  ((MoveGauges*)gauges)[own] = {sizes[own] / spans[own], axis_cost, alone ? 0.0 : cheapest.cost};
  ((Move*)moves)[own] = {alone ? own : cheapest.center, -1, -1};
}

// The part of two clusters' joint size that is the first's.
INLINE double share_of(double size, double other) { return size / larger(0x1p-1022, size + other); }

// By one block. Up to `most` of the cheapest centers are paired with the splits that gain most, while that pays.
KERNEL(256, 1) choose_moves(int k, int most, double gain_factor, const double* all_gauges, int* all_moves,
                            double* sizes, double* spans) {
  __shared__ double prices[MOVABLE], gains[MOVABLE];
  __shared__ short by_price[MOVABLE], by_gain[MOVABLE];
  __shared__ bool offered[MOVABLE];
  const MoveGauges* gauges = (const MoveGauges*)all_gauges;
  Move* moves = (Move*)all_moves;
  for (int own = threadIdx.x; own < k; own += 256) {
    const int partner = moves[own].partner;
    const double size = gauges[own].size;
    const double other = gauges[partner].size;
    const bool stays = moves[partner].partner == own && (size > other || (size == other && own <= partner));
    const double price = gauges[own].partner_cost * (share_of(size, other) * other);
    const double gain = gain_factor * size * gauges[own].axis_cost;
    prices[own] = size == 0 ? 0.0 : stays || price != price ? INF : price;
    gains[own] = gain != gain ? -INF : gain;
    offered[own] = false;
  }
  __syncthreads();
  for (int own = threadIdx.x; own < k; own += 256) {
    int cheaper = 0;
    int better = 0;
    for (int other = 0; other < k; other++) {
      cheaper += other < own ? prices[other] <= prices[own] : prices[other] < prices[own];
      better += other < own ? gains[other] >= gains[own] : gains[other] > gains[own];
    }
    by_price[cheaper] = own;
    by_gain[better] = own;
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  int offers = 0;
  for (; offers < most && prices[by_price[offers]] < gains[by_gain[offers]]; offers++) offered[by_price[offers]] = true;
  for (int offer = 0, next = 0; offer < offers; offer++, next++) {
    while (offered[by_gain[next]]) next++;
    const int leaving = by_price[offer];
    const int split = by_gain[next];
    if (!(prices[leaving] < gains[split])) break;
    moves[leaving].split = moves[split].split = split;
    Move& joined = moves[moves[leaving].partner];
    if (joined.joiner < 0) joined.joiner = leaving;
    sizes[leaving] = sizes[split] /= 2;
    spans[leaving] = spans[split];
  }
}

// A block for each center writes where it and its axis go.
KERNEL(256, 4) make_moves(const double* centers, const double* axes, int d, bool cosine, double kept_axis,
                          const double* all_gauges, const int* moves, double* new_axes, double* new_centers) {
  const int64 own = blockIdx.x;
  const Move move = ((const Move*)moves)[own];
  const MoveGauges* gauges = (const MoveGauges*)all_gauges;
  const int64 from = move.split < 0 ? own : move.split;
  const double share = move.joiner < 0 ? 0.0 : share_of(gauges[move.joiner].size, gauges[own].size);
  const auto place = [&](int j) {
    const double c = centers[from * d + j];
    if (move.split >= 0) return from == own ? c - axes[from * d + j] : c + axes[from * d + j];
    return move.joiner < 0 ? c : c + (centers[(int64)move.joiner * d + j] - c) * share;
  };
  const bool rescaled = cosine && (move.split >= 0 || move.joiner >= 0);
  const double scale = rescaled ? inverse_length(block_sum([&](int j) { return place(j) * place(j); }, d)) : 1.0;
  for (int j = threadIdx.x; j < d; j += 256) {
    new_centers[own * d + j] = place(j) * scale;
    new_axes[own * d + j] = axes[from * d + j] * (move.split < 0 ? 1.0 : kept_axis);
  }
}

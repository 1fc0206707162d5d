// Replacing the screens' doubts with labels, by exact costs.

#define FEW_CENTERS (8 * TEAMS)  // up to these, one warp compares a row with all its run's centers

// A block takes DOUBT_CHUNK slots of one run, and first lists their doubts, which are few and far between. Two teams
// then take each contest. A row that needs every center gets a warp, or the whole block if the centers are many.
KERNEL(256, 4) settle(ROWS, PASS, CENTERS, const int* ids, const int* exclude, const int* runners_up, int* found) {
  __shared__ int doubts[DOUBT_CHUNK];  // slots: contests from the front, and open rows from the back
  __shared__ int contests, opens;
  __shared__ Cheapest by_warp[8];
  const Rows rows = THESE_ROWS;
  const int runs = counts[LIVE_RUNS];
  const int warp = threadIdx.x / 32;
  const int team = lane_index() / TEAM;
  const Pass pass = THIS_PASS;
  const int64 chunks = parts_of(count, DOUBT_CHUNK);
  for (int64 block = blockIdx.x; block < chunks * runs; block += gridDim.x) {
    const Task task(block, chunks, runs);
    const int run = live_runs[task.run];
    const Slots listed = pass.part(run, task.chunk, chunks, DOUBT_CHUNK);
    if (!listed.count) continue;
    const int start = offsets[run];
    const int k = offsets[run + 1] - start;
    int* verdicts = found + run * count;
    const auto try_center = [&](Cheapest& cheapest, int slot, int center) {
      const double exact = cost(rows, ids ? ids[slot] : slot, centers, origins, center);
      if (!exclude || exclude[slot] != center) cheapest.offer(exact, center);
    };

    if (threadIdx.x == 0) contests = opens = 0;
    __syncthreads();
    int slots[DOUBT_CHUNK / 256];
    int seen[DOUBT_CHUNK / 256];
#pragma unroll
    for (int i = 0; i < DOUBT_CHUNK / 256; i++) {
      const int entry = 256 * i + threadIdx.x;
      slots[i] = entry < listed.count ? listed[entry] : -1;
    }
#pragma unroll
    for (int i = 0; i < DOUBT_CHUNK / 256; i++) seen[i] = slots[i] < 0 ? 0 : verdicts[slots[i]];
#pragma unroll
    for (int i = 0; i < DOUBT_CHUNK / 256; i++) {
      if (seen[i] == OPEN) doubts[DOUBT_CHUNK - 1 - atomicAdd(&opens, 1)] = slots[i];
      if (seen[i] <= CONTEST) doubts[atomicAdd(&contests, 1)] = slots[i];
    }
    __syncthreads();

    for (int first = warp * TEAMS / 2; first < contests; first += 8 * TEAMS / 2) {
      const int wanted = first + team / 2;
      const int slot = doubts[wanted < contests ? wanted : first];
      Cheapest cheapest = {INF, start};
      try_center(cheapest, slot, team % 2 ? runners_up[run * count + slot] : CONTEST - verdicts[slot]);
      cheapest.agree<TEAM, 2 * TEAM>();
      __syncwarp();  // spare teams have read the first one's verdict
      if (wanted < contests && lane_index() % (2 * TEAM) == 0) verdicts[slot] = cheapest.center;
    }

    const bool together = k > FEW_CENTERS;
    for (int open = together ? 0 : warp; open < opens; open += together ? 1 : 8) {
      const int slot = doubts[DOUBT_CHUNK - 1 - open];
      Cheapest cheapest = {INF, start};
      for (int first = together ? warp * TEAMS : 0; first < k; first += together ? 8 * TEAMS : TEAMS) {
        try_center(cheapest, slot, start + (int)lesser(first + team, k - 1));
      }
      cheapest.agree<TEAM, 32>();
      if (together) {
        if (lane_index() == 0) by_warp[warp] = cheapest;
        __syncthreads();
        for (int other = 0; other < 8; other++) cheapest.offer(by_warp[other].cost, by_warp[other].center);
        __syncthreads();
      }
      if (lane_index() == 0 && (!together || warp == 0)) verdicts[slot] = cheapest.center;
    }
    __syncthreads();
  }
}

// The first place in an ascending array whose value exceeds `wanted`.
INLINE int place_after(const int* values, int count, int wanted) {
  int low = 0;
  for (int high = count; low < high;) {
    const int middle = low + (high - low) / 2;
    if (values[middle] <= wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

// A warp for each slot finds its nearest among `k` centers, by exact costs alone. With `cells`, only those count that
// are on the list which it names, or for -1 on the first. Then if `guessed`, `found` holds the nearest of all centers,
// which stands if it is on the list.
KERNEL(256, 4) settle_listed(ROWS, CENTERS, int k, const int* ids, int64 count, const int* exclude, const int* members,
                             const int* starts, const int* cells, bool guessed, int* found) {
  const Rows rows = THESE_ROWS;
  for (int64 slot = thread_index() / 32; slot < count; slot += thread_count() / 32) {
    const int64 row = ids ? ids[slot] : slot;
    const int list = cells && cells[slot] > 0 ? cells[slot] : 0;
    const int* own = cells ? members + starts[list] : nullptr;
    const int length = cells ? starts[list + 1] - starts[list] : k;
    if (guessed) {
      const int guess = found[slot];
      const int after = place_after(own, length, guess);
      __syncwarp();  // every lane has read the guess
      if (after && own[after - 1] == guess) continue;
    }
    const int none = 0x7fffffff;
    Cheapest cheapest = {INF, none};
    for (int first = 0; first < length; first += TEAMS) {
      const int place = (int)lesser(first + lane_index() / TEAM, length - 1);
      const int center = own ? own[place] : place;
      const double exact = cost(rows, row, centers, origins, center);
      if (!exclude || exclude[slot] != center) cheapest.offer(exact, center);
    }
    cheapest.agree<TEAM, 32>();
    if (lane_index() == 0) found[slot] = cheapest.center == none || rows.unlabelled(row) ? -1 : cheapest.center;
  }
}

// Float32 scores of TILE rows against one panel of centers, by a block of TILE threads, left in shared memory as
// scores[center][row]. A score is the L1 distance, or the squared distance less the row's size.
// HALVES is 1 to score only the first half of the panel, else 2.

static_assert(TILE == 128 && PANEL == 64, "threads are laid out for these sizes");

// The rows of a tile.
struct Tile {
  int64 begins[TILE];
  int lengths[TILE];
  T gains[TILE];
};

INLINE float4 load4(const float* at) { return *(const float4*)at; }
INLINE void unpack(float4 from, float* to) {
  to[0] = from.x;
  to[1] = from.y;
  to[2] = from.z;
  to[3] = from.w;
}

#if SPARSE

// Neighbouring lanes share a row and hold four centers each, so a non-zero reads one line of the panel.
template <bool L1, int HALVES>
INLINE void score_tile(const Rows& rows, const Tile& tile, const T*, int, const float* panel, const float* bias,
                       float* scores) {
  const int lanes = 8 * HALVES;
  const int first = threadIdx.x % lanes * 4;
  for (int row = threadIdx.x / lanes; row < TILE; row += TILE / lanes) {
    const STORED* values = rows.values + tile.begins[row];
    const int* indices = rows.indices + tile.begins[row];
    const T gain = tile.gains[row];
    float sums[4] = {};
#pragma unroll 8
    for (int entry = 0, length = tile.lengths[row]; entry < length; entry++) {
      const float x = framed(__ldg(values + entry), gain, (T)0);
      float c[4];
      unpack(__ldg((const float4*)(panel + (int64)__ldg(indices + entry) * PANEL + first)), c);
#pragma unroll
      for (int j = 0; j < 4; j++) sums[j] = L1 ? sums[j] + (fabsf(x - c[j]) - fabsf(c[j])) : fmaf(x, c[j], sums[j]);
    }
#pragma unroll
    for (int j = 0; j < 4; j++) scores[(first + j) * TILE + row] = sums[j] + bias[first + j];
  }
}

#else

#define STEP 16                         // columns in a stage
#define STAGE (STEP * (TILE + PANEL))   // its floats: rows[STEP][TILE], then centers[STEP][PANEL]

template <class V>
struct alignas(sizeof(V) < 4 ? 8 : 16) Quad {
  V at[4];
};

// A thread's share of the next stage, on its way from global memory: four columns of four rows, and eight
// coordinates of centers.
struct Fetched {
  Quad<STORED> values[4];
  Quad<T> shift;
  float4 centers[2];

  INLINE void fetch(const Rows& rows, const Tile& tile, const T* shifts, int depth, const float* panel, int first) {
    const int column = first + threadIdx.x % 4 * 4;
    const bool aligned = rows.d % 4 == 0 && (uint64)rows.values % alignof(Quad<STORED>) == 0;
    if (column < depth) {
      shift = *(const Quad<T>*)(shifts + column);
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const STORED* from = rows.values + tile.begins[threadIdx.x / 4 + 32 * i] + column;
        if (aligned) {
          values[i] = *(const Quad<STORED>*)from;
        } else {
#pragma unroll
          for (int j = 0; j < 4; j++) values[i].at[j] = column + j < rows.d ? from[j] : (STORED)0;
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const int at = 4 * (threadIdx.x + TILE * i);
      if (first + at / PANEL < depth) centers[i] = load4(panel + (int64)first * PANEL + at);
    }
  }

  // Row r of column c goes to place r ^ (c / 4 * 8), so that a warp's stores fall in 32 different banks.
  INLINE void store(const Tile& tile, float* stage) const {
    const int quad = threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int row = threadIdx.x / 4 + 32 * i;
      const T gain = tile.gains[row];
#pragma unroll
      for (int j = 0; j < 4; j++) {
        stage[(4 * quad + j) * TILE + (row ^ (8 * quad))] = framed(decoded(values[i].at[j]), gain, shift.at[j]);
      }
    }
#pragma unroll
    for (int i = 0; i < 2; i++) *(float4*)(stage + STEP * TILE + 4 * (threadIdx.x + TILE * i)) = centers[i];
  }
};

// Adds four columns of a stage to the sums for rows `row` + (0..3, 64..67) and centers `center` + (0..3, 32..35).
template <bool L1, int HALVES>
INLINE void add_quad(const float* stage, int quad, int row, int center, float (&sums)[4 * HALVES][8]) {
#pragma unroll
  for (int column = 0; column < 4; column++) {
    const float* xs = stage + (4 * quad + column) * TILE + (row ^ (8 * quad));
    const float* cs = stage + STEP * TILE + (4 * quad + column) * PANEL + center;
    float x[8], c[4 * HALVES];
    unpack(load4(xs), x);
    unpack(load4(xs + 64), x + 4);
#pragma unroll
    for (int half = 0; half < HALVES; half++) unpack(load4(cs + 32 * half), c + 4 * half);
#pragma unroll
    for (int j = 0; j < 4 * HALVES; j++) {
#pragma unroll
      for (int i = 0; i < 8; i++) sums[j][i] = L1 ? sums[j][i] + fabsf(x[i] - c[j]) : fmaf(x[i], c[j], sums[j][i]);
    }
  }
}

// A matrix product tiled in registers. Two stages take turns in the memory that the scores then overwrite.
template <bool L1, int HALVES>
INLINE void score_tile(const Rows& rows, const Tile& tile, const T* shift, int depth, const float* panel,
                       const float* bias, float* scores) {
  static_assert(2 * STAGE <= PANEL * TILE, "the stages must fit in the scores");
  const int row = threadIdx.x % 16 * 4;
  const int center = threadIdx.x / 16 * 4;
  float sums[4 * HALVES][8] = {};
  Fetched next = {};
  next.fetch(rows, tile, shift, depth, panel, 0);
  for (int first = 0; first < depth; first += STEP) {
    float* stage = scores + first / STEP % 2 * STAGE;
    next.store(tile, stage);
    __syncthreads();
    if (first + STEP <= depth) {
      next.fetch(rows, tile, shift, depth, panel, first + STEP);
#pragma unroll
      for (int quad = 0; quad < STEP / 4; quad++) add_quad<L1, HALVES>(stage, quad, row, center, sums);
    } else {
#pragma unroll 1
      for (int quad = 0; first + 4 * quad < depth; quad++) add_quad<L1, HALVES>(stage, quad, row, center, sums);
    }
  }
  __syncthreads();
#pragma unroll
  for (int j = 0; j < 4 * HALVES; j++) {
    const int which = center + j % 4 + j / 4 * 32;
    const float b = bias[which];
#pragma unroll
    for (int i = 0; i < 8; i += 4) {
      *(float4*)(scores + which * TILE + row + 16 * i) =
          make_float4(sums[j][i] + b, sums[j][i + 1] + b, sums[j][i + 2] + b, sums[j][i + 3] + b);
    }
  }
}

#endif

// The plan of a pass, as the kernels that carry it out read it (plan.cu makes it).
//
// A pass has `count` slots. Slot s stands for row ids[s] if `ids` is given, and its results are found[run][slot]. If
// there are `lists`, a run needs only the first lengths[run] slots of lists[run], and the last partial_lengths[run].
// Those last are *partial*: they need only meet the run's fast centers (see plan.cu), which come first in its line.
//
// The runs that have work are lined up in `live_runs`. The first are *shared*: they need so many slots that each row is
// read once and scored in all of them. Each of the others is scored alone, on its own list.
#define PASS const int* offsets, const int* live_runs, const int* counts, const int* lists, const int* lengths, \
             const int* partial_lengths, int64 count
#define THIS_PASS {offsets, live_runs, counts, lists, lengths, partial_lengths, count}

// The `counts` of a pass, which stay on the device. A *strip* is 8 centers of one run, the last filled up with padding.
// The longest lists are those of runs which are not shared.
enum { LIVE_RUNS, LIVE_CENTERS, SHARED_RUNS, SHARED_CENTERS, SHARED_STRIPS, LONGEST_LIST, LONGEST_PARTIAL };

// Bounds on all the centers of a run, as lengths, and where those centers are in the line.
struct RunPlan {
  float center_error;  // see gauge_centers
  float radius;        // from the frame's origin
  float half_error;    // of rounding to float16, in the tensor screen's own units
  int first_center, first_strip;
  int fast;  // how many of the centers partial slots meet: whole strips, or else all
};

// The slots that a block works on at one time, of which there may be none.
struct Slots {
  const int* list;
  int first, count;
  int behind, room;  // the first `behind` slots lie at the end of the list's room

  // Without a `list`, the slots are the numbers below `length`.
  static INLINE Slots piece(const int* list, int64 length, int64 piece, int size) {
    return {list, (int)(piece * size), (int)lesser(size, length - piece * size), 0, 0};
  }

  // Past the end, it is the last one.
  INLINE int operator[](int i) const {
    const int entry = first + (i < count ? i : count - 1) - behind;
    return list ? list[entry < 0 ? entry + room : entry] : entry;
  }
};

// Slots, and the lined-up runs from `place` on in which a screen scores them.
struct Group {
  Slots slots;
  int place, first_center, centers, first_strip, strips;
  bool partial;
};

INLINE int64 parts_of(int64 length, int size) { return (length + size - 1) / size; }

struct Pass {
  const int *offsets, *live_runs, *counts, *lists, *lengths, *partial_lengths;
  int64 count;

  enum Ends { FRONT = 1, BACK = 2, BOTH = 3 };  // of a list

  // A list's pieces of `size` slots are spread evenly over at least as many `parts`. Lists roughly ascend, so the same
  // part of any run's list has rows from the same region, which neighbouring blocks find in the cache.
  INLINE Slots part(int run, int64 part, int64 parts, int size, Ends ends = BOTH) const {
    const int behind = ends & BACK && partial_lengths ? partial_lengths[run] : 0;
    const int64 length = behind + (ends & FRONT ? (lists ? lengths[run] : count) : 0);
    const int64 pieces = parts_of(length, size);
    const int64 piece = part * pieces / parts;
    if ((part + 1) * pieces < (piece + 1) * parts) return {};
    Slots slots = Slots::piece(lists ? lists + run * count : lists, length, piece, size);
    slots.behind = behind;
    slots.room = (int)count;
    return slots;
  }

  INLINE int64 shared_groups(int size) const { return counts[SHARED_RUNS] ? parts_of(count, size) : 0; }
  INLINE int lone_runs() const { return counts[LIVE_RUNS] - counts[SHARED_RUNS]; }

  // Without `partial_lengths`, the front of a list may also hold slots that were partial in the plan.
  INLINE int64 parts_at(Ends end, int size) const {
    if (partial_lengths) return parts_of(counts[end == FRONT ? LONGEST_LIST : LONGEST_PARTIAL], size);
    return end == FRONT ? parts_of(lesser((int64)counts[LONGEST_LIST] + counts[LONGEST_PARTIAL], count), size) : 0;
  }

  INLINE int64 groups(int size) const {
    return shared_groups(size) + (parts_at(FRONT, size) + parts_at(BACK, size)) * lone_runs();
  }

  // The shared runs take every slot if `whole`, and otherwise the list of the first of them.
  INLINE Group group(int64 index, int size, bool whole, const RunPlan* plans) const {
    const int64 shared = shared_groups(size);
    if (index < shared) {
      const Slots slots = whole ? Slots::piece(nullptr, count, index, size) : part(live_runs[0], index, shared, size);
      return {slots, 0, 0, counts[SHARED_CENTERS], 0, counts[SHARED_STRIPS], false};
    }
    const int64 first_at_back = shared + parts_at(FRONT, size) * lone_runs();
    const Ends end = index < first_at_back ? FRONT : BACK;
    const int64 parts = parts_at(end, size);
    const Task task(index - (end == FRONT ? shared : first_at_back), parts, lone_runs());
    const int place = counts[SHARED_RUNS] + task.run;
    const int run = live_runs[place];
    const int k = offsets[run + 1] - offsets[run];
    const int met = end == FRONT ? k : plans[run].fast;
    const Slots slots = part(run, task.chunk, parts, size, end);
    return {slots, place, plans[run].first_center, met, plans[run].first_strip, (met + 7) / 8, met < k};
  }
};

// A block's way through the groups of a pass. It belongs in shared memory, as a screen's registers are full.
struct Tour {
  Pass pass;
  Group group;
  int64 next_index;

  INLINE void start(const Pass& planned) {
    if (threadIdx.x != 0) return;
    pass = planned;
    next_index = blockIdx.x;
  }

  // Goes to the next group that has slots, if there is one. The whole block must call it, once done with the last.
  INLINE bool advance(int size, bool whole, const RunPlan* plans) {
    if (threadIdx.x == 0) {
      group.slots.count = 0;
      for (; !group.slots.count && next_index < pass.groups(size); next_index += gridDim.x) {
        group = pass.group(next_index, size, whole, plans);
      }
    }
    __syncthreads();
    return group.slots.count;
  }
};

// The lined-up centers in the frame, as panels[panel][column][PANEL] with zeros for padding, and the `bias` that is
// added to each one's scores. `depth` is d, rounded up to a multiple of 4.
#define PACKING const double* centers, int d, int depth, int metric, const T* shift, double frame_scale, \
                const float* sizes, const int* lineup, const int* counts, float* panels, float* bias
#define THIS_PACKING centers, d, depth, metric, shift, frame_scale, sizes, lineup, counts, panels, bias

INLINE void pack_panels(PACKING) {
  const int count = counts[LIVE_CENTERS];
  const int quads = depth / 4;
  const int64 cells = (int64)((count + PANEL - 1) / PANEL) * quads * PANEL;
  for (int64 cell = thread_index(); cell < cells; cell += thread_count()) {
    const int within = (int)(cell % PANEL);
    const int quad = (int)(cell / PANEL % quads);
    const int panel = (int)(cell / PANEL / quads);
    const int place = panel * PANEL + within;
    const int which = place < count ? lineup[place] : -1;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int j = 4 * quad + i;
      const bool real = which >= 0 && j < d;
      const float c = real ? (float)framed_center(centers + (int64)which * d, shift, frame_scale, j) : 0.0f;
      panels[((int64)panel * depth + j) * PANEL + within] = metric == MANHATTAN ? c : -2.0f * c;
    }
    if (quad == 0) bias[place] = which >= 0 && (SPARSE || metric != MANHATTAN) ? sizes[which] : 0.0f;
  }
}

// Streams and events. Work runs only when something waits for it, so a missing wait gives a wrong result.
#include <deque>
#include <utility>
#include <vector>

#include "stand_in.h"

struct Stream {
  int card;
  bool blocking;  // whether it takes turns with its card's default stream
  long done = 0;
  long queued = 0;
  std::deque<Work> pending;
};

// A place in a stream.
struct Event {
  Stream* stream = nullptr;
  long position = 0;

  bool reached() const { return !stream || stream->done >= position; }
};

// Never destroyed: CuPy still calls while the process exits.
static Stream* const default_streams = new Stream[CARDS]{{0, true}, {1, true}};
static auto& created_streams = *new std::vector<Stream*>;
static bool failed = false;

// The handles 0, 1 and 2 all name a default stream.
static Stream* resolve(Stream* handle) { return (size_t)handle < 3 ? default_streams + current_card : handle; }

static Event end_of(Stream* stream) { return {stream, stream->queued}; }

static void run_until(Event event) {
  while (!event.reached() && !event.stream->pending.empty()) {
    const Work work = std::move(event.stream->pending.front());
    event.stream->pending.pop_front();
    work();
    event.stream->done++;
  }
}

static void append(Stream* stream, Work work) {
  stream->pending.push_back(std::move(work));
  stream->queued++;
}

static void follow(Stream* stream, Event event) {
  if (!event.reached()) append(stream, [=] { run_until(event); });
}

// Orders what comes next in a stream after the streams that it takes turns with.
static Stream* take_turn(Stream* handle) {
  Stream* stream = resolve(handle);
  Stream* default_stream = default_streams + stream->card;
  if (stream == default_stream) {
    for (Stream* other : created_streams) {
      if (other->blocking && other->card == stream->card) follow(stream, end_of(other));
    }
  } else if (stream->blocking) {
    follow(stream, end_of(default_stream));
  }
  return stream;
}

static Status count_wait() {
  counters.waits++;
  return std::exchange(failed, false) ? LAUNCH_FAILED : SUCCESS;
}

int card_of(Stream* stream) { return resolve(stream)->card; }

void fail_next_wait() { failed = true; }

void enqueue(Stream* stream, Work work) {
  LOCKED;
  append(take_turn(stream), std::move(work));
}

// For the stand-ins of libraries, which work on the host. It does not count as a wait.
extern "C" void finish_stream(Stream* stream) {
  LOCKED;
  run_until(end_of(take_turn(stream)));
}

static void finish_card(int card) {
  for (Stream* stream : created_streams) {
    if (stream->card == card) finish_stream(stream);
  }
  finish_stream(default_streams + card);
}

void finish_all_streams() {
  LOCKED;
  for (int card = 0; card < CARDS; card++) finish_card(card);
}

Status wait_for(Stream* stream) {
  LOCKED;
  finish_stream(stream);
  return count_wait();
}

RUNTIME(DeviceSynchronize) {
  LOCKED;
  finish_card(current_card);
  return count_wait();
}

RUNTIME(StreamCreateWithFlags, Stream** stream, unsigned non_blocking) {
  LOCKED;
  *stream = new Stream{current_card, !non_blocking};
  created_streams.push_back(*stream);
  return SUCCESS;
}

RUNTIME(StreamCreate, Stream** stream) { return stand_in_cudaStreamCreateWithFlags(stream, 0); }

RUNTIME(StreamCreateWithPriority, Stream** stream, unsigned flags, int) {
  return stand_in_cudaStreamCreateWithFlags(stream, flags);
}

// The stream itself stays, since events may point into it.
RUNTIME(StreamDestroy, Stream* stream) {
  LOCKED;
  if (stream->pending.empty()) std::erase(created_streams, stream);
  return SUCCESS;
}

RUNTIME(StreamSynchronize, Stream* stream) { return wait_for(stream); }

RUNTIME(StreamIsCapturing, Stream*, int* capturing) {
  *capturing = false;
  return SUCCESS;
}

RUNTIME(StreamWaitEvent, Stream* stream, Event* event, unsigned) {
  LOCKED;
  follow(take_turn(stream), *event);
  return SUCCESS;
}

RUNTIME(EventCreateWithFlags, Event** event, unsigned) {
  *event = new Event;
  return SUCCESS;
}

RUNTIME(EventDestroy, Event* event) {
  delete event;
  return SUCCESS;
}

RUNTIME(EventRecord, Event* event, Stream* stream) {
  LOCKED;
  *event = end_of(take_turn(stream));
  return SUCCESS;
}

RUNTIME(EventQuery, Event* event) {
  LOCKED;
  return event->reached() ? SUCCESS : NOT_READY;
}

RUNTIME(EventSynchronize, Event* event) {
  LOCKED;
  run_until(*event);
  return count_wait();
}

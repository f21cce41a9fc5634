/* Streams and events. Work runs as late as the ordering rules allow: when somebody waits for it,
 * or for work that must follow it. Only what another process can see runs by itself. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

/* A place in a stream: all of its work up to `ticket`. Tickets rise across all streams. */
struct mark {
  CUstream stream;
  uint64_t ticket;
};

struct work {
  struct work *next;
  uint64_t ticket;
  struct mark after;
  CUresult (*run)(void *);
  void *payload;
  bool is_begun; /* a thread is running it, or what it must follow */
};

struct stream {
  enum tag tag;
  CUcontext context;
  bool blocking; /* ordered against the null stream */
  struct work *first, **end;
  CUstream next;
  int priority;
  unsigned refusals; /* queries that found work pending, since work last ran */
};

struct event {
  enum tag tag;
  CUcontext context;
  struct mark mark;
  unsigned flags;
};

enum { GREATEST_PRIORITY = -5, LEAST_PRIORITY = 0 };

/* So many queries find work pending before one runs it. */
enum { REFUSALS = 2 };

_Thread_local CUcontext running_context;

static uint64_t last_ticket, completing_queries;
static const volatile uint64_t *hold;

CUstream new_stream(CUcontext context, bool blocking) {
  CUstream stream = allocate(sizeof *stream);
  *stream = (struct stream){
      TAG_STREAM, context, blocking, .end = &stream->first, .next = context->streams};
  return context->streams = stream;
}

CUcontext stream_context(CUstream stream) { return stream->context; }

CUresult resolve_stream(CUstream *stream) {
  enum { LEGACY = 1, PER_THREAD = 2 };
  if ((uintptr_t)*stream == PER_THREAD)
    return MISUSE(NOT_SUPPORTED, "the per-thread stream is not modelled");
  if ((uintptr_t)*stream <= LEGACY) {
    TRY(check_context(current_context()));
    *stream = current_context()->null_stream;
  }
  if ((*stream)->tag != TAG_STREAM) return MISUSE(INVALID_HANDLE, "not a live stream");
  return check_context((*stream)->context);
}

static struct work *append(CUstream stream) {
  struct work *work = allocate(sizeof *work);
  work->ticket = ++last_ticket;
  *stream->end = work;
  stream->end = &work->next;
  return work;
}

void enqueue(CUstream stream, CUresult (*run)(void *), void *payload) {
  struct work *work = append(stream);
  work->run = run;
  work->payload = payload;
}

/* Every recursive call is for earlier tickets, so it ends. Other threads get into the driver while
 * a kernel of the CPU build runs, and wait here for the work that has begun. */
static void run_until(CUstream stream, uint64_t ticket) {
  CUcontext context = stream->context;
  for (struct work *work; (work = stream->first) && work->ticket <= ticket;) {
    if (work->is_begun) {
      pause_unlocked();
      continue;
    }
    work->is_begun = true;
    if (work->after.stream) run_until(work->after.stream, work->after.ticket);
    if (stream == context->null_stream) {
      for (CUstream other = context->streams; other; other = other->next)
        if (other->blocking) run_until(other, work->ticket - 1);
    } else if (stream->blocking) {
      run_until(context->null_stream, work->ticket - 1);
    }
    running_context = context;
    CUresult fault = work->run && !context->fault ? work->run(work->payload) : CUDA_SUCCESS;
    if (fault) context->fault = fault;
    running_context = NULL;
    stream->first = work->next;
    if (!stream->first) stream->end = &stream->first;
    stream->refusals = 0;
    free(work->payload);
    free(work);
  }
}

void standin_cuda_hold(const volatile uint64_t *word) {
  DRIVER_LOCKED;
  hold = word;
}

static bool is_held(void) {
  if (hold && *hold) hold = NULL;
  return hold;
}

static bool is_pending(struct mark mark) {
  return mark.stream && mark.stream->first && mark.stream->first->ticket <= mark.ticket;
}

static void wait_for(struct mark mark) {
  while (is_pending(mark) && is_held()) pause_unlocked();
  if (mark.stream) run_until(mark.stream, mark.ticket);
}

static CUresult query(struct mark mark, CUcontext context) {
  if (!is_pending(mark)) return context->fault;
  if (is_held() || mark.stream->first->is_begun || mark.stream->refusals++ < REFUSALS)
    return CUDA_ERROR_NOT_READY;
  completing_queries++;
  run_until(mark.stream, mark.ticket);
  return context->fault;
}

/* A start on a real GPU returns long before its work is done. */
enum { BACKGROUND_DELAY_US = 200 };

static void *wait_in_background(void *payload) {
  const struct mark mark = *(struct mark *)payload;
  free(payload);
  usleep(BACKGROUND_DELAY_US);
  DRIVER_LOCKED;
  current_call = "work in the background";
  wait_for(mark);
  return NULL;
}

void run_in_background(CUstream stream) {
  struct mark *mark = allocate(sizeof *mark);
  *mark = (struct mark){stream, last_ticket};
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if (pthread_create(&thread, NULL, wait_in_background, mark)) die("can't start a thread");
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_detach(thread);
}

uint64_t standin_cuda_waits(void) {
  DRIVER_LOCKED;
  return calls_of("cuStreamSynchronize") + calls_of("cuCtxSynchronize") +
         calls_of("cuEventSynchronize") + completing_queries;
}

static struct mark end_of(CUstream stream) {
  /* Even an empty null stream waits for the blocking streams. */
  if (stream == stream->context->null_stream)
    for (CUstream other = stream->context->streams; other; other = other->next)
      if (other != stream && other->blocking && other->first)
        return (struct mark){stream, append(stream)->ticket};
  return (struct mark){stream, last_ticket};
}

CUresult finish_stream(CUstream stream) {
  wait_for(end_of(stream));
  return stream->context->fault;
}

CUresult finish_context(CUcontext context) {
  for (CUstream stream = context->streams; stream; stream = stream->next)
    wait_for((struct mark){stream, last_ticket});
  return context->fault;
}

CUresult standin_cuda_enqueue(CUstream stream, CUresult (*run)(void *), void *payload) {
  ENTER(NEEDS_CONTEXT);
  TRY(resolve_stream(&stream));
  if (stream->context != current_context())
    return MISUSE(INVALID_HANDLE, "the stream is of another context");
  enqueue(stream, run, payload);
  return CUDA_SUCCESS;
}

static CUresult create_stream(CUstream *stream, unsigned flags) {
  REQUIRE(stream && flags <= CU_STREAM_NON_BLOCKING);
  *stream = new_stream(current_context(), flags != CU_STREAM_NON_BLOCKING);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  return create_stream(stream, flags);
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
  ENTER(NEEDS_CONTEXT);
  TRY(create_stream(stream, flags));
  if (priority > LEAST_PRIORITY) priority = LEAST_PRIORITY;
  (*stream)->priority = priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  ENTER(NEEDS_CONTEXT);
  if (least) *least = LEAST_PRIORITY;
  if (greatest) *greatest = GREATEST_PRIORITY;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream stream, int *priority) {
  ENTER(NEEDS_INIT);
  REQUIRE(priority);
  TRY(resolve_stream(&stream));
  *priority = stream->priority;
  return CUDA_SUCCESS;
}

/* Destroying a stream doesn't wait: its work stays pending until the context is synchronised. */
CUresult cuStreamDestroy_v2(CUstream stream) {
  ENTER(NEEDS_INIT);
  TRY(resolve_stream(&stream));
  if (stream == stream->context->null_stream) return MISUSE(INVALID_HANDLE, "the null stream");
  stream->tag = TAG_DEAD;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER(NEEDS_INIT);
  TRY(resolve_stream(&stream));
  return finish_stream(stream);
}

CUresult cuStreamQuery(CUstream stream) {
  ENTER(NEEDS_INIT);
  TRY(resolve_stream(&stream));
  return query(end_of(stream), stream->context);
}

struct callback {
  void (*plain)(void *);
  void (*with_status)(CUstream, CUresult, void *);
  CUstream stream;
  void *data;
};

static CUresult run_callback(void *payload) {
  struct callback *callback = payload;
  in_callback = true;
  if (callback->plain)
    callback->plain(callback->data);
  else
    callback->with_status(callback->stream, CUDA_SUCCESS, callback->data);
  in_callback = false;
  return CUDA_SUCCESS;
}

static CUresult enqueue_callback(struct callback callback) {
  CUstream stream = callback.stream;
  TRY(resolve_stream(&stream));
  struct callback *payload = allocate(sizeof *payload);
  *payload = callback;
  enqueue(stream, run_callback, payload);
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *data) {
  ENTER(NEEDS_INIT);
  REQUIRE(function);
  return enqueue_callback((struct callback){function, NULL, stream, data});
}

CUresult cuStreamAddCallback(CUstream stream, void (*function)(CUstream, CUresult, void *),
                             void *data, unsigned flags) {
  ENTER(NEEDS_INIT);
  REQUIRE(function && flags == 0);
  return enqueue_callback((struct callback){NULL, function, stream, data});
}

static CUresult check_event(CUevent event) {
  if (!event || event->tag != TAG_EVENT) return MISUSE(INVALID_HANDLE, "not a live event");
  return check_context(event->context);
}

static CUresult destroy_event(CUevent event) {
  TRY(check_event(event));
  event->tag = TAG_DEAD;
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(event && flags <= 7);
  *event = allocate(sizeof **event);
  **event = (struct event){.tag = TAG_EVENT, .context = current_context(), .flags = flags};
  return CUDA_SUCCESS;
}

/* The handle can't be opened: no library that runs here does that. */
CUresult cuIpcGetEventHandle(CUipcEventHandle *handle, CUevent event) {
  ENTER(NEEDS_INIT);
  TRY(check_event(event));
  const unsigned needed = CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;
  REQUIRE(handle && (event->flags & needed) == needed);
  memset(handle, 0, sizeof *handle);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER(NEEDS_INIT);
  TRY(check_event(event));
  TRY(resolve_stream(&stream));
  if (event->context != stream->context)
    return MISUSE(INVALID_HANDLE, "the event and the stream are of different contexts");
  event->mark = (struct mark){stream, append(stream)->ticket};
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER(NEEDS_INIT);
  REQUIRE(flags == 0);
  TRY(resolve_stream(&stream));
  TRY(check_event(event));
  append(stream)->after = event->mark;
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER(NEEDS_INIT);
  TRY(check_event(event));
  wait_for(event->mark);
  return event->context->fault;
}

CUresult cuEventQuery(CUevent event) {
  ENTER(NEEDS_INIT);
  TRY(check_event(event));
  return query(event->mark, event->context);
}

CUresult cuEventDestroy_v2(CUevent event) {
  ENTER(NEEDS_INIT);
  return destroy_event(event);
}

/* libomptarget looks this one up by its old name only. */
CUresult cuEventDestroy(CUevent event) {
  ENTER(NEEDS_INIT);
  return destroy_event(event);
}

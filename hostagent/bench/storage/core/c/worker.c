/* What every part of the core needs: the clock, and a way to fail. */
#include "core.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#define STREAM_NON_BLOCKING 1

static u64 read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

u64 clock_ns(void) { return read_clock(CLOCK_MONOTONIC); }

u64 cpu_time_ns(void) { return read_clock(CLOCK_PROCESS_CPUTIME_ID); }

bool fail(struct worker *w, const char *format, ...) {
    if (!atomic_exchange(&w->shared->failed, true)) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(w->job->error, sizeof w->job->error, format, arguments);
        va_end(arguments);
    }
    return false;
}

bool cuda(struct worker *w, const char *what, int code) {
    return code == 0 || fail(w, "CUDA error %d while %s", code, what);
}

bool join_context(struct worker *w) { return cuda(w, "joining the context", w->job->driver->set_context(w->job->driver->context)); }

bool create_stream(struct worker *w, void **stream) {
    return cuda(w, "making a stream", w->job->driver->stream_create(stream, STREAM_NON_BLOCKING));
}

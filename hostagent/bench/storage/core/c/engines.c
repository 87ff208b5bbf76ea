/* The ways to read and write a block. */
#include "core.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool posix_queue(struct worker *w, struct request *r) {
    /* The plain system call: glibc's pread makes two atomic operations for thread cancellation. */
    ssize_t result = syscall(w->job->write ? SYS_pwrite64 : SYS_pread64, r->fd, r->data, w->job->block, r->offset);
    complete(w, r, result < 0 ? -errno : result);
    return true;
}

/* Here the slots are device memory, registered as one buffer. */
static bool cufile_queue(struct worker *w, struct request *r) {
    const struct job *job = w->job;
    char *base = (char *)job->buffers;
    /* Device memory cannot be stamped from here, so a block's offset decides where it is written from. */
    off_t within = job->write ? r->offset % (job->threads * job->slots * job->block) : (u64)(r->data - base);
    ssize_t result = job->cufile_transfer(job->cufile_handle, base, job->block, r->offset, within);
    if (result < -1) return fail(w, "cuFile error %zd at offset %" PRIu64, -result, r->offset);
    complete(w, r, result < 0 ? -errno : result);
    return true;
}

/* No storage at all, to measure the copies alone. */
static bool nothing_queue(struct worker *w, struct request *r) {
    complete(w, r, w->job->block);
    return true;
}

#ifdef HAVE_LIBAIO
#include <libaio.h>

struct aio {
    io_context_t context;
    struct iocb *controls, **queued;
    struct io_event *events;
    long queued_count;
};

static bool aio_open(struct worker *w) {
    u64 depth = w->job->depth;
    struct aio *aio = w->engine_state = calloc(1, sizeof *aio);
    if (!aio || !(aio->controls = calloc(depth, sizeof *aio->controls)) || !(aio->queued = calloc(depth, sizeof *aio->queued)) ||
        !(aio->events = calloc(depth, sizeof *aio->events)))
        return fail(w, "out of memory");
    int result = io_setup(depth, &aio->context);
    return !result || fail(w, "io_setup: %s%s", strerror(-result), result == -EAGAIN ? " (fs.aio-max-nr is used up)" : "");
}

static bool aio_queue(struct worker *w, struct request *r) {
    struct aio *aio = w->engine_state;
    struct iocb *control = &aio->controls[r - w->requests];
    (w->job->write ? io_prep_pwrite : io_prep_pread)(control, r->fd, r->data, w->job->block, r->offset);
    control->data = r;
    aio->queued[aio->queued_count++] = control;
    return true;
}

static bool aio_advance(struct worker *w, u64 at_least) {
    struct aio *aio = w->engine_state;
    for (long sent = 0, result; sent < aio->queued_count; sent += result)
        if ((result = io_submit(aio->context, aio->queued_count - sent, aio->queued + sent)) <= 0)
            return fail(w, "io_submit: %s", strerror(-result));
    aio->queued_count = 0;
    for (u64 done = 0; done < at_least;) {
        int count = io_getevents(aio->context, at_least - done, w->job->depth, aio->events, NULL);
        if (count < 0 && count != -EINTR) return fail(w, "io_getevents: %s", strerror(-count));
        w->now_ns = clock_ns();
        for (int i = 0; i < count; i++, done++) complete(w, aio->events[i].data, (long)aio->events[i].res);
    }
    return true;
}

static void aio_close(struct worker *w) {
    struct aio *aio = w->engine_state;
    if (aio->context) io_destroy(aio->context);
    free(aio->controls);
    free(aio->queued);
    free(aio->events);
    free(aio);
}
#endif

#ifdef HAVE_LIBURING
#include <liburing.h>

#define LARGEST_TOP_UP 16

struct uring {
    struct io_uring ring;
    bool open, fixed_file, fixed_buffers;
};

static bool uring_open(struct worker *w) {
    const struct job *job = w->job;
    struct uring *u = w->engine_state = calloc(1, sizeof *u);
    if (!u) return fail(w, "out of memory");
    int result = -EINVAL;
#ifdef IORING_SETUP_DEFER_TASKRUN
    /* Completions then wait for us, and do not interrupt. Kernels before 6.1 refuse it. */
    if (!job->sqpoll) result = io_uring_queue_init(job->depth, &u->ring, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN);
#endif
    if (result == -EINVAL) result = io_uring_queue_init(job->depth, &u->ring, job->sqpoll ? IORING_SETUP_SQPOLL : 0);
    if (result) return fail(w, "io_uring_setup: %s", strerror(-result));
    u->open = true;
    /* Both only save time, and registered buffers count against a memlock limit that is often 8 MiB. */
    u->fixed_file = !job->extents && !io_uring_register_files(&u->ring, &w->fd, 1);
    struct iovec all = {w->buffers, job->slots * job->slot_blocks * job->block};
    u->fixed_buffers = job->register_buffers && !io_uring_register_buffers(&u->ring, &all, 1);
    return true;
}

static bool uring_queue(struct worker *w, struct request *r) {
    struct uring *u = w->engine_state;
    struct io_uring_sqe *entry;
    /* A polling kernel thread may complete a request before it gives the entry back. */
    while (!(entry = io_uring_get_sqe(&u->ring))) io_uring_submit(&u->ring);
    int fixed = w->job->write ? IORING_OP_WRITE_FIXED : IORING_OP_READ_FIXED, plain = w->job->write ? IORING_OP_WRITE : IORING_OP_READ;
    io_uring_prep_rw(u->fixed_buffers ? fixed : plain, entry, u->fixed_file ? 0 : r->fd, r->data, w->job->block, r->offset);
    io_uring_sqe_set_flags(entry, u->fixed_file ? IOSQE_FIXED_FILE : 0);
    io_uring_sqe_set_data(entry, r);
    return true;
}

static bool uring_advance(struct worker *w, u64 at_least) {
    struct uring *u = w->engine_state;
    /* Topping up part of the queue at a time keeps the disk busy meanwhile. Measured only for reads. */
    u64 done = 0, most = w->job->write || at_least > 1 ? UINT64_MAX : MIN((w->job->depth + 1) / 2, LARGEST_TOP_UP);
    do {
        int result = io_uring_submit_and_wait(&u->ring, at_least - done);
        if (result < 0 && result != -EINTR && result != -EAGAIN) return fail(w, "io_uring_enter: %s", strerror(-result));
        if (!at_least) break;
        w->now_ns = clock_ns();
        struct io_uring_cqe *completion;
        unsigned head, count = 0;
        io_uring_for_each_cqe(&u->ring, head, completion) {
            complete(w, io_uring_cqe_get_data(completion), completion->res);
            if (++count >= most) break;
        }
        io_uring_cq_advance(&u->ring, count);
        done += count;
    } while (done < at_least);
    return true;
}

static void uring_close(struct worker *w) {
    struct uring *u = w->engine_state;
    /* The kernel frees a ring later, and until then its buffers would still count against the limit. */
    if (u->fixed_buffers) io_uring_unregister_buffers(&u->ring);
    if (u->open) io_uring_queue_exit(&u->ring);
    free(u);
}
#endif

static const struct engine engines[] = {
    {.name = "posix", .queue = posix_queue},
    {.name = "cufile", .queue = cufile_queue},
    {.name = "nothing", .queue = nothing_queue},
#ifdef HAVE_LIBAIO
    {"libaio", aio_open, aio_queue, aio_advance, aio_close},
#endif
#ifdef HAVE_LIBURING
    {"io_uring", uring_open, uring_queue, uring_advance, uring_close},
#endif
};

const struct engine *find_engine(const char *name) {
    for (size_t i = 0; i < sizeof engines / sizeof *engines; i++)
        if (!strcmp(engines[i].name, name)) return &engines[i];
    return NULL;
}

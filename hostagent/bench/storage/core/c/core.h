/* The benchmark's core. bindings.py mirrors the structures that Python fills in. */
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define EXPORT __attribute__((visibility("default")))
/* Latencies in nanoseconds: 32 buckets for each power of two. */
#define BUCKET_BITS 5
#define BUCKETS (64 << BUCKET_BITS)

typedef uint64_t u64;

/* CUDA's driver calls. Python looks them up, so no toolkit is needed to build this. */
struct driver {
    void *context;
    int (*set_context)(void *context);
    int (*stream_create)(void **stream, unsigned flags);
    int (*stream_wait)(void *stream);
    int (*stream_query)(void *stream);
    int (*stream_destroy)(void *stream);
    int (*to_device)(u64 device, u64 host, size_t bytes, void *stream);
    int (*to_host)(u64 host, u64 device, size_t bytes, void *stream);
    /* NULL before CUDA 12.8. */
    int (*copy_batch)(u64 *to, u64 *from, size_t *bytes, size_t count, void *attributes, size_t *applies_from, size_t attribute_count,
                      size_t *failed, void *stream);
};

/* A stretch of an open file. It is whole blocks long, or ends where the file does. */
struct extent {
    u64 fd, start, end;
    u64 first_block; /* in the load */
};

/* One sample.
 *
 * Each thread has `slots` buffers of `slot_blocks` blocks. If `window` is set, they are staging: a full slot goes with
 * one copy to the next of the thread's `places` in the window, which is device memory. If not, the slots are the window.
 *
 * With `extents` it is a load: they stand in for `path`, one after another. Threads take them a slot at a time, and
 * block n of the load goes to block n of the window. The load is cut into `streams` slices, which give a slot in turn.
 */
struct job {
    const char *engine;
    const char *path;
    u64 open_flags;
    u64 write, random, submit_singly, wait_for_all, sqpoll, register_buffers;
    u64 block, file_blocks, depth, threads;
    u64 slot_blocks, slots, places;
    u64 pieces; /* this many neighbouring blocks are one of the case's, and are ordered and timed as one */
    u64 buffers, window;
    const struct extent *extents;
    u64 streams;
    u64 host_window; /* a load is read straight into this host memory */
    const struct driver *driver;
    void *cufile_handle;
    ssize_t (*cufile_transfer)(void *handle, void *base, size_t bytes, off_t file_offset, off_t base_offset);
    u64 seed;
    u64 stamp;       /* put its offset into each block written */
    u64 start_ns;    /* on CLOCK_MONOTONIC, so that processes can start together */
    u64 duration_ns; /* 0: one whole pass */
    u64 *landed;     /* for each block of the window, the file offset last read into it; a load has none */

    u64 bytes, began_ns, ended_ns, cpu_ns;
    u64 histogram[BUCKETS];
    char error[256];
};

struct slot {
    char *data;
    u64 *offsets;
    u64 issued, pending;
    u64 source; /* for a write, where in the window its bytes come from */
    u64 on_device, bytes;
    atomic_bool copying;
    u64 number; /* in the load */
};

struct request {
    struct slot *slot;
    char *data;
    int fd;
    u64 offset;
    u64 expected; /* less than a block at the end of an extent */
    u64 started_ns; /* 0 if this one is not timed */
};

struct shared {
    atomic_bool failed;
    _Atomic u64 claimed; /* slots of a load */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    u64 arrived, opened_gates;
};

struct worker;

/* An engine reports each finished request with `complete`. A call that returns false has called `fail`. */
struct engine {
    const char *name;
    bool (*open)(struct worker *);
    bool (*queue)(struct worker *, struct request *);
    /* Submit what is queued, and complete at least `at_least` requests. A blocking engine has none. */
    bool (*advance)(struct worker *, u64 at_least);
    void (*close)(struct worker *);
};

struct worker {
    struct job *job;
    struct shared *shared;
    const struct engine *engine;
    void *engine_state;
    u64 number;
    int fd;
    char *buffers;

    struct copies *copies;
    struct slot *slots, *filling;
    struct slot **free_slots; /* a queue, so that the oldest copy is the one waited for */
    u64 free_first, free_count, next_place;
    struct request *requests, **idle;
    u64 idle_count;

    u64 first, count, position, piece, left, key;
    u64 now_ns, first_piece_ns, bytes;
    u64 histogram[BUCKETS];
} __attribute__((aligned(128)));

/* Each file calls only those below it: loop, engines, request, slots, copies, worker, pattern. */
const struct engine *find_engine(const char *name);

void complete(struct worker *, struct request *, ssize_t result);

bool open_slots(struct worker *);
struct slot *take_slot(struct worker *);
void release_slot(struct worker *, struct slot *);
void finish_copies(struct worker *);
void close_slots(struct worker *);

bool open_copies(struct worker *);
void queue_copy(struct worker *, struct slot *);
bool await_copy(struct worker *, struct slot *);
void close_copies(struct worker *);

bool fail(struct worker *, const char *format, ...) __attribute__((format(printf, 2, 3)));
static inline bool has_failed(const struct worker *w) { return atomic_load_explicit(&w->shared->failed, memory_order_relaxed); }
u64 clock_ns(void);
u64 cpu_time_ns(void);
bool cuda(struct worker *, const char *what, int code);
bool join_context(struct worker *);
bool create_stream(struct worker *, void **stream);

EXPORT u64 core_shuffle(u64 index, u64 count, u64 key);
u64 pattern_word(u64 seed, u64 position);
void stamp_block(char *block, u64 seed, u64 offset, u64 source);

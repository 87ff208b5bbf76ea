/* The job loop, written once for every engine. */
#include "core.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A blocking engine times one small request in this many: reading the clock would show in the result. */
#define TIMED_ONE_IN 16
#define SMALL_BLOCK (64 << 10)

/* Each thread goes round its slice of the file; a random order is a new permutation each time round. */
static u64 next_offset(struct worker *w) {
    const struct job *job = w->job;
    u64 index = w->first + w->position;
    if (job->random) index = core_shuffle(index, job->file_blocks, w->key);
    index = index * job->pieces + w->piece;
    if (++w->piece < job->pieces) return index * job->block;
    w->piece = 0;
    if (++w->position == w->count) {
        w->position = 0;
        w->key = pattern_word(w->key, 0);
    }
    return index * job->block;
}

static void aim_into_load(struct worker *w, struct request *request, u64 block) {
    const struct job *job = w->job;
    const struct extent *extent = job->extents;
    while ((request->offset = extent->start + (block - extent->first_block) * job->block) >= extent->end) extent++;
    request->fd = extent->fd;
    if (extent->end - request->offset < job->block) request->expected = extent->end - request->offset;
    if (job->host_window) request->data = (char *)job->host_window + block * job->block;
    if (block + 1 == job->file_blocks) w->filling = NULL; /* the last slot may be short */
}

static struct request *next_request(struct worker *w) {
    const struct job *job = w->job;
    if (!w->idle_count || !(w->filling || (w->filling = take_slot(w)))) return NULL;
    struct slot *slot = w->filling;
    struct request *request = w->idle[--w->idle_count];
    u64 within = slot->issued * job->block;
    *request = (struct request){.slot = slot, .data = slot->data + within, .fd = w->fd, .expected = job->block};
    w->left--;
    if (job->extents)
        aim_into_load(w, request, slot->number * job->slot_blocks + slot->issued);
    else
        request->offset = next_offset(w);
    if (job->stamp) stamp_block(request->data, job->seed, request->offset, slot->source + within);
    slot->offsets[slot->issued] = request->offset;
    slot->pending++;
    if (++slot->issued == job->slot_blocks) w->filling = NULL;
    return request;
}

/* `w->piece` is already that of the next request. */
static void start_timing(struct worker *w, struct request *request) {
    w->now_ns = clock_ns();
    if (w->piece == 1 || w->job->pieces == 1) w->first_piece_ns = w->now_ns;
    if (!w->piece) request->started_ns = w->first_piece_ns;
}

static void transfer(struct worker *w) {
    const struct job *job = w->job;
    const struct engine *engine = w->engine;
    u64 deadline = job->duration_ns ? job->began_ns + job->duration_ns : UINT64_MAX;
    u64 untimed = !engine->advance && job->pieces == 1 && job->block < SMALL_BLOCK ? TIMED_ONE_IN - 1 : 0;
    for (u64 i = 0; i < job->slots; i++) release_slot(w, &w->slots[i]);
    while (w->left || w->idle_count < job->depth) {
        struct request *request;
        for (u64 batch = 0; batch < job->depth && w->left && (request = next_request(w)); batch++) {
            /* A fixed stride would always time, or never time, the first request of a slot. */
            if (!untimed || !(pattern_word(0, w->left) & untimed)) start_timing(w, request);
            if (!engine->queue(w, request)) return;
            if (job->submit_singly && engine->advance && !engine->advance(w, 0)) return;
        }
        u64 in_flight = job->depth - w->idle_count;
        if (in_flight && !engine->advance(w, job->wait_for_all || !w->left ? in_flight : 1)) return;
        if (w->now_ns >= deadline || has_failed(w)) w->left = 0;
    }
    if (w->filling) release_slot(w, w->filling);
}

static bool open_worker(struct worker *w) {
    const struct job *job = w->job;
    w->first = job->file_blocks * w->number / job->threads;
    w->count = job->file_blocks * (w->number + 1) / job->threads - w->first;
    w->key = pattern_word(job->seed, 0);
    w->left = job->duration_ns || job->extents ? UINT64_MAX : w->count * job->pieces;
    /* A timed sample starts somewhere new, so that it does not find the last one's blocks in the disk's cache. */
    w->position = job->duration_ns && !job->extents ? w->key % w->count : 0;
    w->requests = calloc(job->depth, sizeof *w->requests);
    w->idle = calloc(job->depth, sizeof *w->idle);
    if (!w->requests || !w->idle) return fail(w, "out of memory");
    for (; w->idle_count < job->depth; w->idle_count++) w->idle[w->idle_count] = &w->requests[w->idle_count];
    /* Threads that shared a descriptor would fight over its reference count. */
    if (!job->extents && (w->fd = open(job->path, job->open_flags | O_CLOEXEC)) < 0)
        return fail(w, "cannot open the file: %s", strerror(errno));
    return open_slots(w) && (!w->engine->open || w->engine->open(w));
}

static void pass_gate(struct shared *shared, u64 gate) {
    pthread_mutex_lock(&shared->lock);
    shared->arrived++;
    pthread_cond_broadcast(&shared->changed);
    while (shared->opened_gates < gate) pthread_cond_wait(&shared->changed, &shared->lock);
    pthread_mutex_unlock(&shared->lock);
}

static void await_arrivals(struct shared *shared, u64 threads) {
    pthread_mutex_lock(&shared->lock);
    while (shared->arrived < threads) pthread_cond_wait(&shared->changed, &shared->lock);
    shared->arrived = 0;
    pthread_mutex_unlock(&shared->lock);
}

static void open_gate(struct shared *shared) {
    pthread_mutex_lock(&shared->lock);
    shared->opened_gates++;
    pthread_cond_broadcast(&shared->changed);
    pthread_mutex_unlock(&shared->lock);
}

/* The two gates keep setting up and tearing down out of the timed part. */
static void *work(void *argument) {
    struct worker *w = argument;
    open_worker(w);
    pass_gate(w->shared, 1);
    if (!w->shared->failed) {
        transfer(w);
        finish_copies(w);
    }
    pass_gate(w->shared, 2);
    if (w->engine_state) w->engine->close(w);
    close_slots(w);
    if (w->fd >= 0) close(w->fd);
    free(w->requests);
    free(w->idle);
    return NULL;
}

/* Run one sample. On failure `job->error` says why. */
EXPORT void core_run(struct job *job) {
    struct shared shared = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    const struct engine *engine = find_engine(job->engine);
    struct worker *workers = aligned_alloc(_Alignof(struct worker), job->threads * sizeof *workers);
    pthread_t *threads = calloc(job->threads, sizeof *threads);
    u64 started = 0;
    struct worker model = {.job = job, .shared = &shared, .engine = engine, .fd = -1};
    if (!engine || !workers || !threads) fail(&model, engine ? "out of memory" : "no such engine");
    if (job->window) open_copies(&model);
    for (; !shared.failed && started < job->threads; started++) {
        workers[started] = model;
        workers[started].number = started;
        int error = pthread_create(&threads[started], NULL, work, &workers[started]);
        if (error) {
            fail(&workers[started], "cannot start thread %" PRIu64 ": %s", started + 1, strerror(error));
            break;
        }
    }
    await_arrivals(&shared, started);
    struct timespec start = {job->start_ns / 1000000000, job->start_ns % 1000000000};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &start, NULL) == EINTR) continue;
    u64 cpu_before = cpu_time_ns();
    job->began_ns = clock_ns();
    open_gate(&shared);
    await_arrivals(&shared, started);
    if (job->write && !shared.failed && fdatasync(workers->fd)) fail(workers, "the final flush failed: %s", strerror(errno));
    job->ended_ns = clock_ns();
    job->cpu_ns = cpu_time_ns() - cpu_before;
    open_gate(&shared);
    for (u64 i = 0; i < started; i++) {
        pthread_join(threads[i], NULL);
        job->bytes += workers[i].bytes;
        for (u64 bucket = 0; bucket < BUCKETS; bucket++) job->histogram[bucket] += workers[i].histogram[bucket];
    }
    if (model.copies) close_copies(&model);
    free(workers);
    free(threads);
}

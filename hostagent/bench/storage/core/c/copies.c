/* The copies between the threads' slots and the device.
 *
 * A call of its own costs the GPU about 3 microseconds, so small copies cannot fill the link. But only small slots stay in
 * the CPU's cache, where a read from memory is a third faster. So slots wait in one queue, and leave it in batches.
 */
#include "core.h"

#include <sched.h>
#include <stdlib.h>

/* One is being copied, and one is next. A third only makes them all smaller. */
#define BATCHES 2
#define LARGEST_BATCH 64
/* A batch of this size fills the link. */
#define AMPLE_BYTES (8 << 20)
#define NOT_READY 600
#define NOT_SUPPORTED 801

/* Places in the queue are numbered without end: below `freed` they are copied, and below `sent` on their way. */
struct copies {
    struct slot *_Atomic *queue;
    u64 length, worth_sending, largest, freed;
    _Atomic u64 sent, queued;
    pthread_mutex_t sending;
    u64 started, finished;
    struct batch {
        void *stream;
        u64 end;
    } batches[BATCHES];
};

static u64 clamp(u64 count, u64 most) { return count > most ? most : count ? count : 1; }

bool open_copies(struct worker *w) {
    const struct job *job = w->job;
    struct copies *copies = w->copies = calloc(1, sizeof *copies);
    if (!copies || !(copies->queue = calloc(copies->length = job->threads * job->slots, sizeof *copies->queue)))
        return fail(w, "out of memory");
    /* The threads keep a share of the slots to fill, however far ahead they are. */
    copies->largest = clamp(copies->length / (BATCHES + 1), LARGEST_BATCH);
    copies->worth_sending = clamp(AMPLE_BYTES / (job->slot_blocks * job->block), (copies->largest + 1) / 2);
    pthread_mutex_init(&copies->sending, NULL);
    bool good = join_context(w);
    for (int i = 0; good && i < BATCHES; i++) good = create_stream(w, &copies->batches[i].stream);
    return good;
}

void close_copies(struct worker *w) {
    for (int i = 0; i < BATCHES; i++) {
        void *stream = w->copies->batches[i].stream;
        if (stream) w->job->driver->stream_wait(stream), w->job->driver->stream_destroy(stream);
    }
    free(w->copies->queue);
    free(w->copies);
}

static void free_finished(struct worker *w) {
    struct copies *copies = w->copies;
    for (; copies->finished < copies->started; copies->finished++) {
        const struct batch *batch = &copies->batches[copies->finished % BATCHES];
        int code = w->job->driver->stream_query(batch->stream);
        if (code == NOT_READY || !cuda(w, "waiting for a copy", code)) return;
        while (copies->freed < batch->end) atomic_exchange(&copies->queue[copies->freed++ % copies->length], NULL)->copying = false;
    }
}

static int copy(const struct job *job, u64 *host, u64 *device, size_t *bytes, u64 count, void *stream) {
    const struct driver *driver = job->driver;
    /* CUmemcpyAttributes: in the stream's order, with no hints, and by a copy engine as a plain copy is. */
    unsigned attributes[6] = {1, [5] = 1};
    size_t applies_from = 0, failed;
    u64 *to = job->write ? host : device, *from = job->write ? device : host;
    int code = NOT_SUPPORTED;
    if (count > 1 && driver->copy_batch) code = driver->copy_batch(to, from, bytes, count, attributes, &applies_from, 1, &failed, stream);
    if (code != NOT_SUPPORTED) return code;
    for (u64 i = code = 0; i < count && !code; i++) code = (job->write ? driver->to_host : driver->to_device)(to[i], from[i], bytes[i], stream);
    return code;
}

static void send_ready(struct worker *w) {
    struct copies *copies = w->copies;
    u64 host[LARGEST_BATCH], device[LARGEST_BATCH], count = 0, in_flight = copies->started - copies->finished;
    size_t bytes[LARGEST_BATCH];
    for (; count < copies->largest && copies->sent + count < copies->queued; count++) {
        const struct slot *slot = copies->queue[(copies->sent + count) % copies->length];
        if (!slot) break; /* its thread has a place, and has yet to fill it */
        host[count] = (u64)slot->data, device[count] = slot->on_device, bytes[count] = slot->bytes;
    }
    /* While the link is busy, a batch can wait to grow. */
    if (in_flight == BATCHES || count < (in_flight ? copies->worth_sending : 1)) return;
    struct batch *batch = &copies->batches[copies->started++ % BATCHES];
    cuda(w, "copying", copy(w->job, host, device, bytes, count, batch->stream));
    batch->end = copies->sent += count;
}

/* Whichever thread comes by does it. */
static void keep_copying(struct worker *w) {
    if (pthread_mutex_trylock(&w->copies->sending)) return;
    free_finished(w);
    send_ready(w);
    pthread_mutex_unlock(&w->copies->sending);
}

void queue_copy(struct worker *w, struct slot *slot) {
    struct copies *copies = w->copies;
    slot->copying = true;
    copies->queue[copies->queued++ % copies->length] = slot;
    if (copies->queued - copies->sent >= copies->worth_sending) keep_copying(w);
}

bool await_copy(struct worker *w, struct slot *slot) {
    for (; slot->copying; sched_yield()) {
        if (has_failed(w)) return false;
        keep_copying(w);
    }
    return true;
}

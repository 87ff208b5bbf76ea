/* A thread's buffers. */
#include "core.h"

#include <stdlib.h>
#include <string.h>

/* Start the copy between the slot and this thread's next place in the window, and return that place. */
static u64 start_copy(struct worker *w, struct slot *slot, u64 blocks) {
    const struct job *job = w->job;
    u64 place = job->extents ? slot->number : w->number * job->places + w->next_place;
    if (++w->next_place == job->places) w->next_place = 0;
    slot->on_device = job->window + place * job->slot_blocks * job->block;
    slot->bytes = blocks * job->block;
    queue_copy(w, slot);
    return place;
}

/* All of the slot's requests are done: send a read on, or fetch the next bytes to write. */
void release_slot(struct worker *w, struct slot *slot) {
    const struct job *job = w->job;
    u64 place = w->number * job->slots + (slot - w->slots);
    if (job->window && (job->write || slot->issued)) place = start_copy(w, slot, job->write ? job->slot_blocks : slot->issued);
    if (job->write)
        slot->source = place * job->slot_blocks * job->block;
    else if (job->landed)
        memcpy(job->landed + place * job->slot_blocks, slot->offsets, slot->issued * sizeof(u64));
    slot->issued = 0;
    u64 end = w->free_first + w->free_count++;
    w->free_slots[end < job->slots ? end : end - job->slots] = slot;
}

/* False once all of the load is taken. */
static bool claim(struct worker *w, struct slot *slot) {
    u64 streams = w->job->streams, places = w->job->places, length = (places + streams - 1) / streams;
    for (u64 turn; (turn = w->shared->claimed++) < streams * length;)
        if ((slot->number = turn % streams * length + turn / streams) < places) return true;
    return false;
}

/* NULL if every slot has requests in flight, at the end of a load, or on failure. */
struct slot *take_slot(struct worker *w) {
    if (!w->free_count) return NULL;
    struct slot *slot = w->free_slots[w->free_first];
    if (!await_copy(w, slot)) return NULL;
    if (w->job->extents && !claim(w, slot)) {
        w->left = 0;
        return NULL;
    }
    w->free_count--;
    if (++w->free_first == w->job->slots) w->free_first = 0;
    return slot;
}

bool open_slots(struct worker *w) {
    const struct job *job = w->job;
    u64 slot_bytes = job->slot_blocks * job->block;
    w->buffers = (char *)job->buffers + w->number * job->slots * slot_bytes;
    w->slots = calloc(job->slots, sizeof *w->slots);
    w->free_slots = calloc(job->slots, sizeof *w->free_slots);
    if (!w->slots || !w->free_slots) return fail(w, "out of memory");
    if (job->driver && !join_context(w)) return false;
    for (u64 i = 0; i < job->slots; i++) {
        struct slot *slot = &w->slots[i];
        slot->data = w->buffers + i * slot_bytes;
        if (!(slot->offsets = calloc(job->slot_blocks, sizeof(u64)))) return fail(w, "out of memory");
    }
    return true;
}

void finish_copies(struct worker *w) {
    for (u64 i = 0; i < w->job->slots; i++) await_copy(w, &w->slots[i]);
}

void close_slots(struct worker *w) {
    for (u64 i = 0; w->slots && i < w->job->slots; i++) free(w->slots[i].offsets);
    free(w->slots);
    free(w->free_slots);
}

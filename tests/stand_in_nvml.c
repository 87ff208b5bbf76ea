// NVML's library, built against NVIDIA's header. Each answer is a line "GPU.NAME VALUE" or "NAME VALUE" in a file.
// A VALUE of "!N" is the error N, "hang" never returns, and "brief N" is N only at first.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <nvml.h>

static char text[256];

static nvmlReturn_t look_up(nvmlDevice_t device, const char *name) {
    char own[64], key[64], value[256];
    FILE *file = fopen(getenv("STAND_IN_NVML") ?: "/etc/stand-in-nvml", "r");
    snprintf(own, sizeof own, "%ld.%s", (long)device - 1, name);
    strcpy(text, "!3");
    while (file && fscanf(file, "%63s %255[^\n]", key, value) == 2)
        if (!strcmp(key, name) || !strcmp(key, own)) strcpy(text, value);
    if (file) fclose(file);
    while (!strcmp(text, "hang")) pause();
    static int asked;
    if (!strncmp(text, "brief ", 6)) snprintf(text, sizeof text, "%ld", ++asked > 4 ? 0 : strtol(text + 6, NULL, 0));
    return text[0] == '!' ? atoi(text + 1) : NVML_SUCCESS;
}

#define NUMBER(name, target) \
    nvmlReturn_t status = look_up(device, name); \
    if (status) return status; \
    target = strtoull(text, NULL, 0); \
    return NVML_SUCCESS

#define TEXT(name, target, length) \
    nvmlReturn_t status = look_up(device, name); \
    if (!status) snprintf(target, length, "%s", text); \
    return status

static const nvmlDevice_t device;

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return look_up(device, "init"); }
const char *nvmlErrorString(nvmlReturn_t result) { return "an error of the stand-in"; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) { TEXT("driver", version, length); }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { NUMBER("count", *count); }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *handle) {
    return look_up(*handle = (nvmlDevice_t)(index + 1L), "handle");
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) { TEXT("name", name, length); }
nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *width) { NUMBER("width", *width); }
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *it) { NUMBER("trained", *it); }
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *now, unsigned *next) { NUMBER("mig", *now = *next); }
nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t device, unsigned *it) { NUMBER("generation", *it); }
nvmlReturn_t nvmlDeviceGetPcieReplayCounter(nvmlDevice_t device, unsigned *count) { NUMBER("replays", *count); }

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *active) {
    if (link >= NVML_NVLINK_MAX_LINKS) return NVML_ERROR_INVALID_ARGUMENT;
    nvmlReturn_t status = look_up(device, "nvlinks");
    *active = link < (unsigned)atoi(text);
    return status;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *infos) {
    nvmlReturn_t status = look_up(device, "processes");
    unsigned room = *count;
    if (!status && room && infos) sscanf(text, "%*u %u %llu", &infos->pid, &infos->usedGpuMemory);
    return status ?: (*count = atoi(text)) > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values) {
    const char *name = values->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION ? "recovery"
        : values->fieldId == NVML_FI_DEV_REMAPPED_PENDING ? "rows_pending"
        : values->fieldId == NVML_FI_DEV_REMAPPED_FAILURE ? "rows_failed" : "other";
    values->nvmlReturn = look_up(device, name);
    values->value.uiVal = atoi(text);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(
    nvmlDevice_t device, nvmlMemoryErrorType_t kind, nvmlEccCounterType_t span, unsigned long long *count) {
    NUMBER(kind != NVML_MEMORY_ERROR_TYPE_UNCORRECTED ? "corrected" : span == NVML_VOLATILE_ECC ? "ecc" : "old_ecc", *count);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(
    nvmlDevice_t device, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    nvmlReturn_t status = look_up(device, "remap");
    if (!status) sscanf(text, "%u %u %u %u", corrected, uncorrected, pending, failed);
    return status;
}

nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t device, nvmlEnableState_t *it) { NUMBER("retired", *it); }
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *it) { NUMBER("clocks", *it); }

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *fabric) {
    nvmlReturn_t status = look_up(device, "fabric");
    if (!status) sscanf(text, "%hhu %u", &fabric->state, &fabric->status);
    return status;
}

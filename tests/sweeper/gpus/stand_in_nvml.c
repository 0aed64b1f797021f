/* A stand-in for libnvidia-ml.so.1, whose cards are files in the folder $STAND_IN_CARDS.
 *
 * The file N has "total_mb others_mb percent_busy error mig_slices" for card N. While process PID
 * lives, a file N.PID with "mb percent_busy" is what it takes there. A handle is 1 + N, and that of
 * a slice adds 100 times (1 + its place).
 */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef unsigned long long bytes;
typedef struct { unsigned pid; bytes used; unsigned instance[2]; } Process;
typedef struct { bytes total, used; int busy, error, slices, count; Process processes[64]; } Card;

static FILE *opened(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN_CARDS"), name);
    return fopen(path, "r");
}

static Card card(long handle) {
    Card found = {.error = 2};
    char name[32];
    sprintf(name, "%ld", handle % 100 - 1);
    FILE *file = opened(name);
    if (!file) return found;
    fscanf(file, "%llu %llu %d %d %d", &found.total, &found.used, &found.busy, &found.error, &found.slices);
    fclose(file);
    DIR *folder = opendir(getenv("STAND_IN_CARDS"));
    for (struct dirent *entry; (entry = readdir(folder));) {
        int index, pid, mb, busy;
        if (sscanf(entry->d_name, "%d.%d", &index, &pid) < 2 || index != handle % 100 - 1) continue;
        if (kill(pid, 0) || !(file = opened(entry->d_name))) continue;
        if (fscanf(file, "%d %d", &mb, &busy) == 2) {
            found.processes[found.count++] = (Process){pid, (bytes)mb << 20};
            found.used += mb, found.busy += busy;
        }
        fclose(file);
    }
    closedir(folder);
    return found;
}

/* The real one keeps /dev/nvidiactl open. */
int nvmlInitWithFlags(unsigned flags) {
    static int device;
    if (!device) device = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return getenv("STAND_IN_ERROR") ? atoi(getenv("STAND_IN_ERROR")) : 0;
}
int nvmlInit(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int error) { return "an error"; }
int nvmlDeviceGetCount_v2(unsigned *count) {
    for (*count = 0; card(*count + 1).total; ++*count) {}
    return 0;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { return card(*handle = index + 1).error; }
int nvmlDeviceGetHandleByUUID(char *uuid, long *handle) { return card(*handle = atol(uuid + 4)).error; }
int nvmlDeviceGetName(long handle, char *name, unsigned size) { return !sprintf(name, "NVIDIA H100"); }
int nvmlDeviceGetUUID(long handle, char *uuid, unsigned size) {
    return !sprintf(uuid, "%s-%ld", handle > 100 ? "MIG" : "GPU", handle);
}
int nvmlDeviceGetMemoryInfo(long handle, bytes *memory) {
    Card now = card(handle);
    memory[0] = now.total << 20, memory[2] = now.used << 20, memory[1] = memory[0] - memory[2];
    return now.error;
}
int nvmlDeviceGetUtilizationRates(long handle, unsigned *rates) {
    int busy = card(handle).busy;
    rates[0] = busy > 100 ? 100 : busy;
    return handle > 100 ? 3 : 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *count, Process *processes) {
    Card now = card(handle);
    int is_short = *count < now.count;
    *count = now.count;
    for (int i = 0; !is_short && i < now.count; i++) processes[i] = now.processes[i];
    return is_short ? 7 : 0;
}
int nvmlDeviceGetMigMode(long handle, unsigned *current, unsigned *pending) {
    *current = *pending = card(handle).slices > 0;
    return 0;
}
int nvmlDeviceGetMaxMigDeviceCount(long handle, unsigned *count) { return !(*count = 7); }
int nvmlDeviceGetMigDeviceHandleByIndex(long handle, unsigned place, long *slice) {
    *slice = handle + 100 * (place + 1);
    return place < card(handle).slices ? 0 : 6;
}

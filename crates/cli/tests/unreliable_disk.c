// Preloaded into a server, this makes `kill -9` as harsh as a power cut. A write to a segment stays in the
// process until it is synced, and a sync lands its sectors last first, so a kill can tear it.
//
// ANNALS_TEST_NO_SYNC=1     Syncs of segments do nothing.
// ANNALS_TEST_DISK_BYTES=N  Writes to segments fail for lack of space after N bytes.

#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SECTOR = 512 };

struct held {
    struct held *next;
    int file;
    off_t offset;
    size_t length;
    char bytes[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct held *first;
static long long written;

static int is_segment(int file) {
    char link[64], path[4096];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, path, sizeof path);
    return length > 4 && memcmp(path + length - 4, ".log", 4) == 0;
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off_t offset) {
    if (!is_segment(file)) return syscall(SYS_pwrite64, file, bytes, length, offset);
    const char *room = getenv("ANNALS_TEST_DISK_BYTES");
    if (room && (written += (long long)length) > atoll(room)) {
        syscall(SYS_pwrite64, file, bytes, length / 2, offset);
        errno = ENOSPC;
        return -1;
    }
    struct held *write = malloc(sizeof *write + length);
    *write = (struct held){.file = file, .offset = offset, .length = length};
    memcpy(write->bytes, bytes, length);
    pthread_mutex_lock(&lock);
    struct held **end = &first;
    while (*end) end = &(*end)->next;
    *end = write;
    pthread_mutex_unlock(&lock);
    return (ssize_t)length;
}

int fdatasync(int file) {
    if (!is_segment(file)) return (int)syscall(SYS_fdatasync, file);
    if (getenv("ANNALS_TEST_NO_SYNC")) return 0;
    pthread_mutex_lock(&lock);
    while (first) {
        struct held *write = first;
        for (size_t end = write->length; end > 0;) {
            size_t start = (end - 1) / SECTOR * SECTOR;
            syscall(SYS_pwrite64, write->file, write->bytes + start, end - start, write->offset + (off_t)start);
            end = start;
        }
        first = write->next;
        free(write);
    }
    pthread_mutex_unlock(&lock);
    return (int)syscall(SYS_fdatasync, file);
}

/* A made-up libnccl. Ranks trade their buffers through files in the folder FAKE_STATE. As on a GPU,
   a call only queues its work.

     FAKE_NETWORK   what the log says after "via NET/"
     FAKE_FAULT     corrupt, die or hang, in an all-reduce of floats; slow, for calls on floats that
                    never end */
#include "cuda.c"

enum { NOT_READY = 600 };
enum { INVALID_USAGE = 5, REMOTE_ERROR = 6, FLOAT = 7, MIN = 3, MAX_RANKS = 8, MAX_CALLS = 1024 };

typedef struct { char name[128]; } Id;

/* Of each sender's buffer, a rank takes `count` elements from `offset` on. */
static struct call {
    enum { REDUCE, CONCATENATE, FROM_ROOT } kind;
    const void *from;
    void *to;
    size_t sent, offset, count;
    int type, op;
} calls[MAX_CALLS], grouped;
static struct { int pid, gpu; char host[64]; } peers[MAX_RANKS];
static int rank, ranks, queued, published, finished;
static Id id;
static FILE *log_file;
static const char *warning = "";

static const char *file_of(int call, int sender) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s.%d.%d", getenv("FAKE_STATE"), id.name, call, sender);
    return path;
}

static void publish(int call, const void *bytes, size_t length) {
    char *draft = strdup(file_of(call, -1 - rank));
    FILE *file = fopen(draft, "w");
    fwrite(bytes, 1, length, file);
    fclose(file);
    rename(draft, file_of(call, rank));
    free(draft);
}

static int all_published(int call) {
    for (int sender = 0; sender < ranks; sender++)
        if (access(file_of(call, sender), F_OK) != 0)
            return usleep(1000), 0;
    return 1;
}

static void fetch(int call, int sender, void *bytes, size_t offset, size_t length) {
    int file = open(file_of(call, sender), O_RDONLY);
    if (pread(file, bytes, length, offset) != (ssize_t)length)
        abort();
    close(file);
}

static void finish(const struct call *call) {
    size_t bytes = 4 * call->count;
    union { float real; unsigned word; } *part = malloc(bytes), *to = call->to;
    for (int sender = 0; sender < (call->kind == FROM_ROOT ? 1 : ranks); sender++) {
        fetch(finished, sender, part, 4 * call->offset, bytes);
        if (sender == 0 || call->kind == CONCATENATE)
            memcpy(to + sender * call->count, part, bytes);
        else
            for (size_t i = 0; i < call->count; i++) {
                if (call->type == FLOAT)
                    to[i].real += part[i].real;
                else if (call->op != MIN)
                    to[i].word += part[i].word;
                else if (part[i].word < to[i].word)
                    to[i] = part[i];
            }
    }
    free(part);
    if (call->type == FLOAT && call->kind == REDUCE && call->sent == call->count) {
        if (is("FAKE_FAULT", "corrupt"))
            to[call->count - 1].real += 1;
        if (is("FAKE_FAULT", "die"))
            raise(SIGKILL);
        while (is("FAKE_FAULT", "hang"))
            pause();
    }
    /* So that a test knows the least that a call takes. */
    usleep(2000);
}

static int queue(struct call call) {
    if (queued == 0)
        fprintf(log_file, "h:1:1 [0] NCCL INFO Channel 00/0 : 1[0] -> 0[0] [receive] via NET/%s\n",
                getenv("FAKE_NETWORK"));
    calls[queued++ % MAX_CALLS] = call;
    return 0;
}

static int queue_tuned(int has_tree, struct call call) {
    int tree = is("NCCL_ALGO", "Tree");
    if (tree && !has_tree)
        return warning = "Error : no algorithm/protocol available", INVALID_USAGE;
    if (rank == 0)
        fprintf(log_file, "h:1:1 [0] NCCL INFO Call: %zu Bytes -> Algo %s proto %s channel\n",
                4 * call.count, tree ? "TREE" : "RING", call.type == FLOAT ? "SIMPLE" : "LL");
    return queue(call);
}

int ncclGetVersion(int *version) { return *version = 22809, 0; }
const char *ncclGetErrorString(int code) { return code == REMOTE_ERROR ? "remote process exited" : "invalid usage"; }
const char *ncclGetLastError(void *comm) { return warning; }
int ncclGetUniqueId(Id *fresh) { return sprintf(fresh->name, "world%d", getpid()), 0; }
int ncclCommDestroy(void *comm) { return 0; }

int ncclCommInitRank(void **comm, int size, Id given, int own) {
    id = given, ranks = size, rank = own;
    log_file = fopen(getenv("NCCL_DEBUG_FILE"), "w");
    setlinebuf(log_file);
    fprintf(log_file, "h:1:1 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB ; OOB\n");
    fprintf(log_file, "h:1:1 [0] NCCL INFO NET/Socket : Using [0]%s:127.0.0.1<0>\n",
            is("NCCL_SOCKET_IFNAME", "=lo") ? "lo" : "eth0");
    peers[rank].pid = getpid();
    peers[rank].gpu = atoi(getenv("FAKE_GPU"));
    strcpy(peers[rank].host, getenv("NCCL_HOSTID") ?: "");
    publish(-1, &peers[rank], sizeof *peers);
    while (!all_published(-1)) {}
    for (int peer = 0; peer < ranks; peer++) {
        fetch(-1, peer, &peers[peer], 0, sizeof *peers);
        if (peer != rank && peers[peer].gpu == peers[rank].gpu && !strcmp(peers[peer].host, peers[rank].host))
            return warning = "Duplicate GPU detected", INVALID_USAGE;
    }
    return *comm = peers, 0;
}

int ncclCommGetAsyncError(void *comm, int *error) {
    *error = 0;
    for (int peer = 0; peer < ranks; peer++)
        if (kill(peers[peer].pid, 0) != 0)
            *error = REMOTE_ERROR;
    return 0;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int op) {
    return queue_tuned(1, (struct call){REDUCE, from, to, count, 0, count, type, op});
}

int ncclReduceScatter(const void *from, void *to, size_t count, int type, int op) {
    return queue_tuned(0, (struct call){REDUCE, from, to, ranks * count, rank * count, count, type, op});
}

int ncclAllGather(const void *from, void *to, size_t count, int type) {
    return queue_tuned(0, (struct call){CONCATENATE, from, to, count, 0, count, type});
}

int ncclBroadcast(const void *from, void *to, size_t count, int type, int root) {
    return queue_tuned(0, (struct call){FROM_ROOT, from, to, count, 0, count, type});
}

/* A group must be an all-to-all, with each peer's part in its place. */

int ncclGroupStart(void) { return grouped = (struct call){CONCATENATE}, 0; }
int ncclGroupEnd(void) { return queue(grouped); }

int ncclSend(const float *from, size_t count, int type, int peer) {
    grouped.from = grouped.from ?: from;
    if (from != (float *)grouped.from + peer * count)
        abort();
    return grouped.sent += count, grouped.count = count, grouped.offset = rank * count, 0;
}

int ncclRecv(float *to, size_t count, int type, int peer) {
    grouped.to = grouped.to ?: to;
    if (to != (float *)grouped.to + peer * count)
        abort();
    return 0;
}

/* CUDA */

int cuStreamQuery(void *stream) {
    for (; finished < queued; finished++) {
        const struct call *call = &calls[finished % MAX_CALLS];
        if (published == finished)
            publish(published++, call->from, 4 * call->sent);
        if (call->type == FLOAT && is("FAKE_FAULT", "slow"))
            return NOT_READY;
        if (!all_published(finished))
            return NOT_READY;
        finish(call);
    }
    return 0;
}

int cuStreamSynchronize(void *stream) {
    while (cuStreamQuery(stream) == NOT_READY) {}
    return 0;
}

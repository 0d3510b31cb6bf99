/* Preloaded into every rank, this makes MPI go wrong as FAULT says. Messages of MARKED bytes
   between ranks 0 and 1 are the ones that suffer. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MARKED = 777 };

static int asked_to(const char *how) {
    const char *asked = getenv("FAULT");
    return asked && strcmp(asked, how) == 0;
}

/* The rank in the world of the other end of a pair, if this is rank 1; otherwise -1. */
static int partner_of_rank_one(MPI_Comm pair, int other) {
    MPI_Group group, world;
    int own, partner;
    PMPI_Comm_rank(MPI_COMM_WORLD, &own);
    PMPI_Comm_group(pair, &group);
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    PMPI_Group_translate_ranks(group, 1, &other, world, &partner);
    PMPI_Group_free(&group);
    PMPI_Group_free(&world);
    return own == 1 ? partner : -1;
}

int MPI_Recv(void *bytes, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
             MPI_Status *status) {
    int code = PMPI_Recv(bytes, count, type, from, tag, comm, status);
    if (count != MARKED || partner_of_rank_one(comm, from) != 0)
        return code;
    if (asked_to("damage"))
        ((char *)bytes)[MARKED - 1] ^= 1;
    if (asked_to("freeze"))
        raise(SIGSTOP);
    if (asked_to("dawdle"))
        close(creat("dawdling", 0600)), usleep(200000);
    while (asked_to("hang"))
        pause();
    return code;
}

int MPI_Fetch_and_op(const void *operand, void *fetched, MPI_Datatype type, int target,
                     MPI_Aint offset, MPI_Op op, MPI_Win window) {
    static const uint64_t two = 2;
    return PMPI_Fetch_and_op(asked_to("damage") ? &two : operand, fetched, type, target, offset, op,
                             window);
}

/* A worker or a survey that could take itself for a rank fails, whatever FAULT says. */
__attribute__((constructor)) static void refuse_false_ranks(int argc, char **argv, char **env) {
    if (argc < 2 || strncmp(argv[1], "internal-", 9) != 0)
        return;
    for (; *env; env++)
        if (strncmp(*env, "OMPI_", 5) == 0 || strncmp(*env, "PMI", 3) == 0)
            _exit(99);
}

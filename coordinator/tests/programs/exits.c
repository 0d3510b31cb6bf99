/* Preloaded into an agent, this makes its workers fail as a GPU library does:
   the cause first, then much noise on stdout, then a vague last line and exit. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((constructor)) static void fail_in_workers(int argc, char **argv) {
    if (argc < 2 || strcmp(argv[1], "internal-worker") != 0)
        return;
    puts("WARN: no peer memory module is loaded. Skipping the transport.");
    for (int line = 0; line < 20000; line++)
        printf("{\"probe\": %d, \"value\": NaN}\n", line);
    puts("init did not complete");
    exit(255);
}

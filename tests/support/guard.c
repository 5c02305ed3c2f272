/* Preloaded into a process and all that it starts. Refuses, and appends to $GUARD_LOG, each attempt to reach
   or look up anything but 127.0.0.1 and ::1, and to listen anywhere else. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static const char *log_path;

__attribute__((constructor)) static void init_log_path(void) { log_path = strdup(getenv("GUARD_LOG")); }

static int log_refusal(const char *call, const char *host) {
    int log = open(log_path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    dprintf(log, "%s %s by %s\n", call, host, program_invocation_short_name);
    close(log);
    errno = ENETUNREACH;
    return 1;
}

static int is_refused(const char *call, const struct sockaddr *address) {
    char host[INET6_ADDRSTRLEN];
    if (address && address->sa_family == AF_INET)
        inet_ntop(AF_INET, &((const struct sockaddr_in *)address)->sin_addr, host, sizeof host);
    else if (address && address->sa_family == AF_INET6)
        inet_ntop(AF_INET6, &((const struct sockaddr_in6 *)address)->sin6_addr, host, sizeof host);
    else
        return 0;
    if (!strcmp(host, "127.0.0.1") || !strcmp(host, "::1") || !strcmp(host, "::ffff:127.0.0.1")) return 0;
    return log_refusal(call, host);
}

int connect(int fd, __CONST_SOCKADDR_ARG to, socklen_t size) {
    return is_refused("connect", to.__sockaddr__) ? -1 : REAL(connect)(fd, to, size);
}

ssize_t sendto(int fd, const void *data, size_t count, int flags, __CONST_SOCKADDR_ARG to, socklen_t size) {
    return is_refused("sendto", to.__sockaddr__) ? -1 : REAL(sendto)(fd, data, count, flags, to, size);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    return is_refused("sendmsg", message->msg_name) ? -1 : REAL(sendmsg)(fd, message, flags);
}

int listen(int fd, int backlog) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    getsockname(fd, (struct sockaddr *)&address, &size);
    return is_refused("listen", (struct sockaddr *)&address) ? -1 : REAL(listen)(fd, backlog);
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **results) {
    char hostname[256], parsed[sizeof(struct in6_addr)];
    gethostname(hostname, sizeof hostname);
    if (name && !strcmp(name, hostname)) name = "localhost"; /* the host's own name must not reach a name server either */
    int is_local = !name || !strcmp(name, "localhost") || inet_pton(AF_INET, name, parsed) || inet_pton(AF_INET6, name, parsed);
    return !is_local && log_refusal("getaddrinfo", name) ? EAI_FAIL : REAL(getaddrinfo)(name, service, hints, results);
}

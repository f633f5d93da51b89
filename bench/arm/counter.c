/* A plugin for QEMU 7 or 8 that keeps a running total of the guest's instructions.
 *
 * Each time that the guest asks for its session's id, the total is appended to the file that the
 * argument `to=PATH` names. Only one guest thread may be busy. Debian has no header for plugins. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct qemu_plugin_tb;
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);
void qemu_plugin_register_vcpu_tb_exec_inline(struct qemu_plugin_tb *, int, void *, uint64_t);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_syscall_ret_cb(uint64_t,
                                              void (*)(uint64_t, unsigned, int64_t, int64_t));

int qemu_plugin_version = 1;
static FILE *totals;
static uint64_t total;

static void translated(uint64_t plugin, struct qemu_plugin_tb *code) {
    enum { ADD_64_BITS };
    qemu_plugin_register_vcpu_tb_exec_inline(code, ADD_64_BITS, &total,
                                             qemu_plugin_tb_n_insns(code));
}

static void returned(uint64_t plugin, unsigned core, int64_t call, int64_t result) {
    enum { GETSID = 156 };
    if (call == GETSID) {
        fprintf(totals, "%" PRIu64 "\n", total);
        fflush(totals);
    }
}

int qemu_plugin_install(uint64_t plugin, const void *machine, int count, char **arguments) {
    if (count != 1 || strncmp(arguments[0], "to=", 3)) return 1;
    if (!(totals = fopen(arguments[0] + 3, "w"))) return 1;
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, translated);
    qemu_plugin_register_vcpu_syscall_ret_cb(plugin, returned);
    return 0;
}

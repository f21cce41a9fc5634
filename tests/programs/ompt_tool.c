/* A program that is its own OMPT tool. Each code address that it is told must lie in this executable. */
#include <omp-tools.h>
#include <omp.h>
#include <symmap.h>

#include "check.h"

extern const char __executable_start[], etext[];
static int is_watching, constructs, operations;

static void count(int *events, const char *code) {
  if (!is_watching) return;
  CHECK(code >= __executable_start && code < etext);
  ++*events;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
#ifdef EMI
static void on_construct(ompt_target_t kind, ompt_scope_endpoint_t end, int device, ompt_data_t *task,
                         ompt_data_t *target_task, ompt_data_t *data, const void *code) {
  count(&constructs, code);
}

static void on_operation(ompt_scope_endpoint_t end, ompt_data_t *task, ompt_data_t *data, ompt_id_t *id,
                         ompt_target_data_op_t kind, void *from, int from_device, void *to, int to_device, size_t bytes,
                         const void *code) {
  count(&operations, code);
}
static const ompt_callbacks_t events[] = {ompt_callback_target_emi, ompt_callback_target_data_op_emi};
#else
static void on_construct(ompt_target_t kind, ompt_scope_endpoint_t end, int device, ompt_data_t *task, ompt_id_t id,
                         const void *code) {
  count(&constructs, code);
}

static void on_operation(ompt_id_t target, ompt_id_t id, ompt_target_data_op_t kind, void *from, int from_device, void *to,
                         int to_device, size_t bytes, const void *code) {
  count(&operations, code);
}
static const ompt_callbacks_t events[] = {ompt_callback_target, ompt_callback_target_data_op};
#endif

static int initialize(ompt_function_lookup_t lookup, int device, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
  set(events[0], (ompt_callback_t)on_construct);
  set(events[1], (ompt_callback_t)on_operation);
  return 1;
}

static void finalize(ompt_data_t *data) {}

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t tool = {initialize, finalize, {0}};
  return &tool;
}

int main(void) {
  long a[8] = {0};
  symmap_init();
  is_watching = 1;
#pragma omp target enter data map(to : a)
#pragma omp target map(a)
  a[1] = 4;
#pragma omp target update from(a)
#pragma omp target exit data map(from : a)
  omp_target_free(omp_target_alloc(64, 0), 0);
  is_watching = 0;
  CHECK(a[1] == 4 && constructs >= 8 && operations >= 6);
  return symmap_finalize();
}

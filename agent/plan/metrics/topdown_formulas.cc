#include "agent/plan/metrics/topdown_formulas.h"

#include <re2/re2.h>

namespace pmuagent {
namespace {

constexpr uint64_t kEdge = 1 << 18;
constexpr uint64_t kAnyThread = 1 << 21;
constexpr uint64_t AtLeast(uint64_t in_a_cycle) { return in_a_cycle << 24; }  // The term `cmask`.

TopdownFormulas Joined(TopdownFormulas first, TopdownFormulas second) {
  first.events.merge(second.events);
  first.formulas.merge(second.formulas);
  return first;
}

TopdownFormulas SkylakeAndIceLake(uint64_t width) {
  return {{{"idq_uops_not_delivered.core", 0x019c},
           {"idq_uops_not_delivered.cycles_0_uops_deliv.core", 0x019c | AtLeast(width)},
           {"br_misp_retired.all_branches", 0x00c5},
           {"machine_clears.count", 0x01c3 | kEdge | AtLeast(1)},
           {"cycle_activity.stalls_mem_any", 0x14a3 | AtLeast(20)},
           {"cycle_activity.stalls_total", 0x04a3 | AtLeast(4)},
           {"exe_activity.bound_on_stores", 0x40a6 | AtLeast(width == 5 ? 2 : 0)},
           {"exe_activity.1_ports_util", 0x02a6},
           {"exe_activity.2_ports_util", 0x04a6}},
          {{"branch_mispredicts",
            "bad_speculation * br_misp_retired.all_branches / (br_misp_retired.all_branches + "
            "machine_clears.count)"},
           {"memory_bound",
            "backend_bound * (cycle_activity.stalls_mem_any + exe_activity.bound_on_stores) / "
            "(cycle_activity.stalls_total + "
            "exe_activity.1_ports_util + retiring * exe_activity.2_ports_util + "
            "exe_activity.bound_on_stores)"}}};
}

// With SMT, a thread has all of the core's slots only while the other one is halted.
TopdownFormulas Skylake() {
  return Joined(
      SkylakeAndIceLake(4),
      {{{"cpu_clk_unhalted.thread", 0x003c},
        {"cpu_clk_unhalted.one_thread_active", 0x023c},
        {"cpu_clk_unhalted.ref_xclk", 0x013c},
        {"uops_issued.any", 0x010e},
        {"uops_retired.retire_slots", 0x02c2},
        {"int_misc.recovery_cycles", 0x010d},
        {"int_misc.recovery_cycles_any", 0x010d | kAnyThread}},
       {{"all_slots",
         "4 * cpu_clk_unhalted.thread * ((1 + cpu_clk_unhalted.one_thread_active / "
         "cpu_clk_unhalted.ref_xclk) / 2 if #smt_on else 1)"},
        {"recovery_slots",
         "4 * (int_misc.recovery_cycles_any / 2 if #smt_on else int_misc.recovery_cycles)"},
        {"frontend_bound", "idq_uops_not_delivered.core / all_slots"},
        {"bad_speculation",
         "(uops_issued.any - uops_retired.retire_slots + recovery_slots) / all_slots"},
        {"backend_bound", "1 - frontend_bound - (uops_issued.any + recovery_slots) / all_slots"},
        {"retiring", "uops_retired.retire_slots / all_slots"},
        {"fetch_latency", "4 * idq_uops_not_delivered.cycles_0_uops_deliv.core / all_slots"}}});
}

// From Ice Lake on. The `topdown-*` formulas are used only where the events of those names are not.
TopdownFormulas WithSlotsCounter() {
  return {{{"cpu_clk_unhalted.thread", 0x003c},
           {"topdown.slots", 0x0400},
           {"topdown.slots_p", 0x01a4},
           {"topdown.backend_bound_slots", 0x02a4},
           {"uops_retired.slots", 0x02c2}},
          {{"all_slots", "topdown.slots if #has_slots_counter else topdown.slots_p"},
           {"topdown-fe-bound", "idq_uops_not_delivered.core"},
           {"topdown-be-bound", "topdown.backend_bound_slots"},
           {"topdown-retiring", "uops_retired.slots"},
           {"topdown-bad-spec",
            "max(all_slots - topdown-fe-bound - topdown-be-bound - topdown-retiring, 0)"},
           {"topdown-fetch-lat", "#slots * idq_uops_not_delivered.cycles_0_uops_deliv.core"},
           {"frontend_bound", "(topdown-fe-bound - int_misc.uop_dropping) / all_slots"},
           {"bad_speculation", "1 - frontend_bound - backend_bound - retiring"},
           {"retiring", "topdown-retiring / all_slots"},
           {"fetch_latency", "(topdown-fetch-lat - int_misc.uop_dropping) / all_slots"}}};
}

TopdownFormulas IceLake() {
  return Joined(
      Joined(SkylakeAndIceLake(5), WithSlotsCounter()),
      {{{"int_misc.uop_dropping", 0x100d}, {"int_misc.clears_count", 0x010d | kEdge | AtLeast(1)}},
       {{"backend_bound", "(topdown-be-bound + 5 * int_misc.clears_count) / all_slots"}}});
}

TopdownFormulas GoldenCove() {
  return Joined(WithSlotsCounter(),
                {{{"idq_uops_not_delivered.core", 0x019c},
                  {"idq_uops_not_delivered.cycles_0_uops_deliv.core", 0x019c | AtLeast(6)},
                  {"int_misc.uop_dropping", 0x10ad},
                  {"topdown.br_mispredict_slots", 0x08a4},
                  {"topdown.memory_bound_slots", 0x10a4},
                  {"uops_retired.heavy", 0x01c2}},
                 {{"topdown-br-mispredict", "topdown.br_mispredict_slots"},
                  {"topdown-mem-bound", "topdown.memory_bound_slots"},
                  {"topdown-heavy-ops", "uops_retired.heavy"},
                  {"backend_bound", "topdown-be-bound / all_slots"},
                  {"branch_mispredicts", "topdown-br-mispredict / all_slots"},
                  {"memory_bound", "topdown-mem-bound / all_slots"},
                  {"heavy_operations", "topdown-heavy-ops / all_slots"}}});
}

TopdownFormulas Atom(uint64_t retiring) {
  return {{{"cpu_clk_unhalted.core", 0x003c},
           {"topdown_fe_bound.all", 0x0071},
           {"topdown_fe_bound.frontend_latency", 0x7271},
           {"topdown_bad_speculation.mispredict", 0x0473},
           {"topdown_be_bound.all", 0x0074},
           {"topdown_retiring.all", retiring}},
          {{"all_slots", "#slots * cpu_clk_unhalted.core"},
           {"frontend_bound", "topdown_fe_bound.all / all_slots"},
           {"bad_speculation", "1 - frontend_bound - backend_bound - retiring"},
           {"backend_bound", "topdown_be_bound.all / all_slots"},
           {"retiring", "topdown_retiring.all / all_slots"},
           {"fetch_latency", "topdown_fe_bound.frontend_latency / all_slots"},
           {"branch_mispredicts", "topdown_bad_speculation.mispredict / all_slots"}}};
}

TopdownFormulas Zen(uint64_t width, const std::string& restarts, uint64_t restarts_config) {
  constexpr uint64_t kNoDispatch = 0x1'0000'00a0;  // The event 0x1a0.
  return {{{"ls_not_halted_cyc", 0x0076},
           {"de_no_dispatch_per_slot.no_ops_from_frontend", kNoDispatch | 0x0100},
           {"de_no_dispatch_per_slot.no_ops_from_frontend.whole_cycles",
            kNoDispatch | 0x0100 | AtLeast(width)},
           {"de_no_dispatch_per_slot.backend_stalls", kNoDispatch | 0x1e00},
           {"de_no_dispatch_per_slot.smt_contention", kNoDispatch | 0x6000},
           {"de_src_op_disp.all", 0x07aa},
           {"ex_ret_ops", 0x00c1},
           {"ex_ret_brn_misp", 0x00c3},
           {restarts, restarts_config},
           {"ex_no_retire.not_complete", 0x02d6},
           {"ex_no_retire.load_not_complete", 0xa2d6},
           {"ex_ret_ucode_ops", 0x1'0000'00c2}},
          {{"all_slots", "#slots * ls_not_halted_cyc"},
           {"frontend_bound", "de_no_dispatch_per_slot.no_ops_from_frontend / all_slots"},
           {"bad_speculation", "(de_src_op_disp.all - ex_ret_ops) / all_slots"},
           {"backend_bound", "de_no_dispatch_per_slot.backend_stalls / all_slots"},
           {"retiring", "ex_ret_ops / all_slots"},
           {"smt_contention", "de_no_dispatch_per_slot.smt_contention / all_slots"},
           {"fetch_latency",
            "#slots * de_no_dispatch_per_slot.no_ops_from_frontend.whole_cycles / all_slots"},
           {"branch_mispredicts",
            "bad_speculation * ex_ret_brn_misp / (ex_ret_brn_misp + " + restarts + ")"},
           {"memory_bound",
            "backend_bound * ex_no_retire.load_not_complete / ex_no_retire.not_complete"},
           {"heavy_operations", "ex_ret_ucode_ops / all_slots"}}};
}

// A mispredicted branch costs four cycles, which the stall events put down to the front and the
// back end. Before r0p3, N2 counts one stalled slot too many in each cycle.
TopdownFormulas Neoverse(int lost_in_frontend) {
  return {
      {{"cpu_cycles", 0x11},
       {"br_mis_pred", 0x10},
       {"op_retired", 0x3a},
       {"op_spec", 0x3b},
       {"stall_slot_backend", 0x3d},
       {"stall_slot_frontend", 0x3e},
       {"stall_slot", 0x3f}},
      {{"all_slots", "#slots * cpu_cycles"},
       {"excess", "cpu_cycles if #counts_a_slot_too_many else 0"},
       {"issued", "1 - (stall_slot - excess) / all_slots"},
       {"frontend_bound", absl::StrCat("(stall_slot_frontend - excess) / all_slots - ",
                                       lost_in_frontend, " * br_mis_pred / cpu_cycles")},
       {"bad_speculation", "(1 - op_retired / op_spec) * issued + 4 * br_mis_pred / cpu_cycles"},
       {"backend_bound", absl::StrCat("stall_slot_backend / all_slots - ", 4 - lost_in_frontend,
                                      " * br_mis_pred / cpu_cycles")},
       {"retiring", "op_retired / op_spec * issued"}}};
}

}  // namespace

bool MayCountNothing(StringView event) {
  return RE2::PartialMatch(std::string(event),
                           "smt_contention|one_thread_active|clears|resync|uop_dropping|"
                           "recovery_cycles|bound_on_stores");
}

TopdownFormulas TopdownFormulasOf(Core core) {
  switch (core) {
    case Core::kSkylake:
      return Skylake();
    case Core::kIceLake:
      return IceLake();
    case Core::kGoldenCove:
      return GoldenCove();
    case Core::kGracemont:
      return Atom(0x00c2);
    case Core::kCrestmont:
      return Atom(0x0072);
    case Core::kZen4:
      return Zen(6, "resyncs_or_nc_redirects", 0x0096);
    case Core::kZen5:
      return Zen(8, "bp_redirects.resync", 0x019f);
    case Core::kNeoverseN2:
    case Core::kNeoverseV2:
      return Neoverse(1);
    case Core::kNeoverseV1:
      return Neoverse(4);
    case Core::kOther:
      break;
  }
  return {};
}

}  // namespace pmuagent

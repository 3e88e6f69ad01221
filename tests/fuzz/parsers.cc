// Gives one input to every parser of ours that reads what an untrusted process controls.
#include "agent/base/files.h"
#include "agent/collect/perf/side_band_records.h"
#include "agent/formats/codecs/pack_reader.h"
#include "agent/formats/codecs/pack_writer.h"
#include "agent/formats/codecs/pprof_writer.h"
#include "agent/formats/loading/loader.h"
#include "agent/plan/events/parser.h"
#include "agent/plan/metrics/formula.h"
#include "agent/profile/model/merge.h"
#include "agent/render/flame/flame_svg.h"
#include "agent/render/text/text_report.h"
#include "agent/target/runtimes/cpython/code_objects.h"
#include "agent/target/runtimes/cpython/layouts.h"
#include "agent/target/runtimes/perf_map/jitdump.h"
#include "agent/target/runtimes/perf_map/map_file.h"
#include "agent/target/symbols/binary_names.h"
#include "agent/target/symbols/demangle.h"
#include "agent/target/unwind/rule_compiler.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace pmuagent;
  const StringView input(reinterpret_cast<const char*>(data), size);
  const Binary binary("/python", ElfFile::Open(MemoryFile(input)));
  if (binary.elf() != nullptr) {
    RuleCompiler(binary).Compile(0);
    BinaryNamer(binary, {}).NameBySymbols({0x210, 0x2040, 0x2400, 0x3000});
    FindPythonLayout(binary);
    return 0;
  }
  RunCfiProgram({.data_alignment = -8}, input, 0, {0, 64}, [](AddressRange, const pa_rule&) {});
  JitSymbols symbols;
  std::vector<JitCode> generated = ParsePerfMap(input);
  ParseJitdump(input, false, generated);
  for (JitCode& code : generated) symbols.Add(std::move(code), 1);
  PythonLineOf(input, 1, 100);
  ParseExecutableRanges(input);
  ParseSideBandRecord(input);
  Demangle(std::string(input.substr(0, 4096)));
  ParseEventList(input).IgnoreError();
  ParseFormula(input).IgnoreError();
  if (auto pack = PackReader::Open(input); pack.ok()) pack->Next().IgnoreError();
  PackWriter().Add(0, input);
  if (const auto loaded = ReadProfile(input); loaded.ok()) {
    Merger merger;
    merger.Add(loaded->profile).IgnoreError();
    const Profile profile = std::move(merger).Finish();
    const View view{.value = *ChooseValue(profile.events, "")};
    FormatTextReport(profile, view).IgnoreError();
    FormatTextReport(profile, {.value = view.value, .as_tree = true, .width = 60}).IgnoreError();
    FormatPprof(profile, view);
    if (!view.value.ids.empty()) FormatFlameSvg(profile, view);
  }
  return 0;
}

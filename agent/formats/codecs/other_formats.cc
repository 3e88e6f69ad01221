#include "agent/formats/codecs/other_formats.h"

#include <re2/re2.h>

#include <array>

namespace pmuagent {
namespace {

struct OtherFormat {
  const char* start;  // A regular expression over bytes.
  const char* name;
  const char* remedy;
};

constexpr char kGiveTheProfile[] =
    "give the profile that it was made from, or record with -o FILE.pb.gz";
constexpr std::array<OtherFormat, 14> kFormats = {{
    {R"(\xff\xfe|\xfe\xff)", "UTF-16 text", "save it as UTF-8"},
    {R"(FLR\x00)", "a Java Flight Recorder file (.jfr)",
     "convert it to pprof or folded stacks, as async-profiler's jfrconv does, or record the JVM "
     "with pmuagent"},
    {R"(JAVA PROFILE )", "a Java heap dump (.hprof)", "open it in a heap analyser"},
    {R"(Nettrace)", "a .NET trace (.nettrace)", "convert it to folded stacks"},
    {R"(\s*\{\s*"schema")", "a JSON report", kGiveTheProfile},
    {R"re(\s*\{\s*"(nodes|startTime)".*"callFrame")re", "a V8 CPU profile (.cpuprofile)",
     "open it in Chrome's DevTools or speedscope, or record Node with pmuagent"},
    {R"(\s*\{.*speedscope)", "a speedscope file", "open it at speedscope.app"},
    {R"(\s*(\{\s*"|\[\s*\{))", "JSON, as of a trace or another profiler",
     "convert it to pprof or folded stacks"},
    {R"((?i)\s*<(!doctype|html|\?xml|svg))", "a page or a picture", kGiveTheProfile},
    {R"(# callgrind format|version: 1\r?\ncreator: )", "a Callgrind file",
     "open it in KCachegrind"},
    {R"(gmon\x01)", "a gprof file (gmon.out)", "read it with gprof"},
    {R"(\x7fELF)", "a program", "to profile it, run `pmuagent -- PROGRAM`"},
    {R"(PK\x03\x04|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY|.{257}ustar)",
     "an archive, or is compressed with another tool than gzip", "unpack it"},
    {R"((#[^\n]*\n)*# Overhead )", "the output of `perf report`",
     "give perf.data, or the output of `perf script`"},
}};

}  // namespace

absl::Status RefuseOtherFormat(StringView bytes) {
  constexpr size_t kStartBytes = 4096;
  // A pprof file may begin with any length after its first tag, and so look like text.
  if (bytes.size() > 2 && bytes[0] == '\x0a' && bytes[2] == '\x08') return absl::OkStatus();
  for (const auto& [start, name, remedy] : kFormats) {
    const RE2 pattern(absl::StrCat(R"((?s)^(\xef\xbb\xbf)?()", start, ")"), RE2::Latin1);
    if (RE2::PartialMatch(std::string(bytes.substr(0, kStartBytes)), pattern))
      return absl::UnimplementedError(
          absl::StrCat("it is ", name, ", which pmuagent does not read; ", remedy));
  }
  return absl::OkStatus();
}

}  // namespace pmuagent

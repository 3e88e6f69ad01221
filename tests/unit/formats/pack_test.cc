#include <random>
#include <set>

#include <absl/strings/str_join.h>
#include <gmock/gmock.h>

#include "agent/base/files.h"
#include "agent/base/gzip.h"
#include "agent/formats/codecs/pack_reader.h"
#include "agent/formats/codecs/pack_writer.h"
#include "agent/formats/codecs/pprof_reader.h"
#include "agent/formats/codecs/pprof_writer.h"
#include "agent/formats/loading/loader.h"
#include "agent/render/text/summary.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

// Windows draw on the same few names, in another order each time.
std::string RandomWindow(std::mt19937& random) {
  const auto below = [&](uint32_t limit) { return static_cast<uint32_t>(random() % limit); };
  const auto name = [&](const char* kind) { return absl::StrCat(kind, below(8)); };
  Profile profile = ProfileOf({{"cycles", "f", 0}, {"faults", "f", 0}});
  profile.start_ns = random();
  profile.samples.clear();
  profile.contexts = {{.time_ns = random(), .unknown = {{"level", name("L")}}}};
  for (int count = 0; count < 4; ++count) {
    profile.modules.push_back({name("/lib/"), name("b")});
    profile.tasks.push_back({below(4), below(2), name("comm"), "/", {{"unit", name("u")}}});
  }
  for (int count = 0; count < 30; ++count) {
    Location location{.module = below(5), .address = below(4) * 0x1234ULL};
    location.in_kernel = location.module == 4;
    for (uint32_t calls = 1 + below(3); calls > 0; --calls)
      location.calls.push_back({name("f"), name("file"), below(3), below(3)});
    profile.locations.push_back(location);
  }
  for (uint32_t count = below(60); count > 0; --count) {
    std::vector<uint32_t> stack(below(12));
    for (uint32_t depth = 0; depth < stack.size(); ++depth) stack[depth] = depth * 2 + below(3);
    const uint64_t value = 1 + (uint64_t{random()} << below(20));
    const Sample& sample = profile.samples.emplace_back(
        Sample{below(5), static_cast<uint32_t>(profile.stacks.size()), below(2), below(2),
               Weight{value, 1 + below(9)}, below(4) == 0 ? 0 : kNoContext});
    profile.stacks.push_back({stack, below(4) == 0 ? PA_CUT_TOO_DEEP : PA_WHOLE});
    Event& event = profile.events[sample.evsel];
    event.scaled_total = event.books.total = event.books.attributed += value;
  }
  return Gunzip(FormatPprof(profile, {}), kMaxFileBytes).value();
}

// All that a pprof file says, whatever its ids and its order.
std::multiset<std::string> FactsOf(StringView pprof) {
  const Profile profile = ReadPprof(pprof).value().profile;
  std::multiset<std::string> facts = {FormatHeader(profile), BooksLines(profile)};
  for (const Sample& sample : profile.samples) {
    const Task& task = profile.tasks[sample.task];
    std::string fact =
        absl::StrJoin(std::tuple(task.pid, task.tid, task.comm, task.cgroup, sample.cpu,
                                 sample.evsel, sample.weight.value, sample.weight.samples,
                                 static_cast<int>(profile.stacks[sample.stack].cut),
                                 absl::StrJoin(task.labels, ",", absl::PairFormatter("="))),
                      " ");
    if (sample.context != kNoContext) {
      const SampleContext& context = profile.contexts[sample.context];
      absl::StrAppend(&fact, " ", context.time_ns, context.unknown.at("level"));
    }
    for (const uint32_t index : profile.stacks[sample.stack].locations) {
      const Location& location = profile.locations[index];
      const Module& module = profile.modules[location.module];
      absl::StrAppend(&fact, ";", module.path, module.build_id, "+", location.address,
                      location.in_kernel ? "k" : "");
      for (const Call& call : location.calls)
        absl::StrAppend(&fact, call.function, call.file, ":", call.line, ":", call.start_line);
    }
    facts.insert(fact);
  }
  return facts;
}

std::string PackOf(const std::vector<std::string>& windows) {
  PackWriter writer;
  for (size_t index = 0; index < windows.size(); ++index)
    EXPECT_TRUE(writer.Add(100 + index, windows[index]));
  return writer.Finish();
}

TEST(Pack, GivesBackAllThatEachWindowSaid) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    std::vector<std::string> windows(1 + seed % 6);
    for (std::string& window : windows) window = RandomWindow(random);
    const std::string pack = PackOf(windows);
    PackReader reader = PackReader::Open(pack).value();
    ASSERT_EQ(reader.starts().size(), windows.size());
    for (size_t index = 0; index < windows.size(); ++index) {
      EXPECT_EQ(reader.starts()[index], 100 + index);
      ASSERT_EQ(FactsOf(reader.Next().value()), FactsOf(windows[index])) << "seed " << seed;
    }
  }
}

TEST(Pack, DamageNeverChangesAWindowUnnoticed) {
  std::mt19937 random(1);
  const std::vector windows = {RandomWindow(random), RandomWindow(random)};
  const std::string pack = PackOf(windows);
  size_t refusals = 0;
  for (int round = 0; round < 300; ++round) {
    std::string damaged = pack;
    const size_t place = random() % pack.size();
    round % 2 == 0 ? damaged.resize(place) : void(damaged[place] ^= 1 << random() % 8);
    absl::StatusOr<PackReader> reader = PackReader::Open(damaged);
    for (const std::string& window : windows) {
      const absl::StatusOr<std::string> read = reader.ok() ? reader->Next() : reader.status();
      refusals += read.ok() ? 0 : 1;
      if (read.ok()) {
        ASSERT_EQ(FactsOf(*read), FactsOf(window)) << "round " << round;
      }
    }
  }
  EXPECT_GE(refusals, 150);  // No pack that is cut short has its last window.
}

// It has the windows of the release's spool, and must never be replaced.
TEST(Pack, Version1OpensWhole) {
  const Profile profile = LoadProfiles({FIXTURES "/profiles/version-1.pack"}, {}).value().profile;
  for (const std::string event : {"cpu-clock", "page-faults"}) {
    EXPECT_EQ(FoldedBy(profile, event),
              ReadFile(FIXTURES "/release-81048dc/spool." + event + ".folded"));
  }
}

TEST(Pack, ALaterVersionAsksForAnUpgrade) {
  EXPECT_THAT(std::string(PackReader::Open("pmuagent pack 2\n...").status().message()),
              testing::HasSubstr("upgrade pmuagent"));
}

TEST(Pack, RefusesAFileWithAFieldThatItWouldLose) {
  std::mt19937 random(2);
  const std::string drop_frames = "\x38\x01";
  EXPECT_FALSE(PackWriter().Add(1, RandomWindow(random) + drop_frames));
}

}  // namespace
}  // namespace pmuagent

// Interpreters, JITs and Go.
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/chains.h"
#include "tests/live/lives.h"

namespace pmuagent::live {
namespace {

TEST(PerfMaps, OnlyTheProcesssOwnFileIsRead) {
  const auto run = [](const std::string& change) {
    return Script(
        "build a -static; mkdir -p root/tmp; mv a root; m=root/tmp/perf-1.map\n"
        "printf '20000000 8 other\\n0x10000000  0x20 made here\\r\\n' >map\n"
        "record -- sh -c \"cp map $m; " +
        change + "; unshare --pid --fork chroot root /a jit\"");
  };
  // A map must be younger than its process.
  const std::string later = "touch -ch -d tomorrow $m";
  EXPECT_EQ(Share(run("touch -d yesterday $m"), ";made here;"), 0);
  EXPECT_GE(Share(run(later), ";main;run_generated_code;made here;a_work;"), 0.9);
  for (const std::string change :
       {"chown nobody $m", "rm $m; mkfifo $m", "rm $m; ln -s $PWD/map $m", "rm $m; mknod $m c 1 5",
        "truncate -s 1G $m"}) {
    const Recording changed = run(absl::StrCat(change, "; ", later));
    EXPECT_GE(Share(changed, ";main;run_generated_code;[anon+0x1000000"), 0.9)
        << change << changed["stacks"];
  }
}

TEST(PerfMaps, AVeryLongLineHidesNoLaterOne) {
  const Recording run = Script(R"(build a
      { echo 10000000 20 old; printf '20000000 8 %03000000d\n' 1; echo 10000000 20 new; } >map
      record -- sh -c 'cp map /tmp/perf-$$.map; echo /tmp/perf-$$.map >made; exec ./a jit'; xargs rm <made)");
  EXPECT_GE(run.ShareWith("cpu-clock:u", ";new;a_work;"), 0.8);
}

// Of the weight on stacks with `own`, the share on whole ones with every part.
double ShareOfOwn(const Recording& run, const std::string& own,
                  const std::vector<std::string>& parts) {
  const auto holds = [&](bool whole) {
    return run.Sum("cpu-clock:u", [&](const json& stack, const std::string& folded) {
      return absl::StrContains(folded, own) &&
             (!whole || (stack["complete"] == true &&
                         std::all_of(parts.begin(), parts.end(),
                                     [&](auto& part) { return absl::StrContains(folded, part); })));
    });
  };
  return holds(true) / holds(false);
}

TEST(Runtimes, StrippedGoWithCgo) {
  const Recording run = Script(
      "GOPATH=$PWD/go go build -ldflags='-s -w' -o a "
      "\"$SOURCES/go/main.go\"; record -- ./a");
  EXPECT_GE(Share(run, ";runtime.goexit;runtime.main;main.main;main.outer;"), 0.9)
      << run["stacks"].dump().substr(0, 1500);
  EXPECT_GT(Share(run, ";main.outer;main.inner;"), 0.1);
  EXPECT_GT(Share(run, ";runtime.asmcgocall;"), 0.1);
}

TEST(Runtimes, Python) {
  const Recording run = Script("record -- python3 \"$SOURCES/nested.py\"");
  EXPECT_GE(Share(run, ";inner (nested.py);"), 0.9) << run["stacks"].dump().substr(0, 1500);
  EXPECT_GT(Share(run, ";<module> (nested.py);outer (nested.py);inner (nested.py);"), 0.2);
  EXPECT_GT(Share(run, ";_PyEval_EvalFrameDefault;inner (nested.py);"), 0.2);
  EXPECT_GT(Share(run, ";through_c (nested.py);"), 0.2);
  EXPECT_EQ(Share(run, ";through_c (nested.py);inner"), 0);
  EXPECT_THAT(Shell("pmuagent -e cpu-clock --sort srcline --rows 5 -- "
                    "python3 \"$SOURCES/nested.py\"")
                  .out,
              HasSubstr("nested.py:7\n"));
}

#ifdef __x86_64__
TEST(Runtimes, DeepRubyPhpAndPerlKeepTheirInnermostFrames) {
  for (const char* start :
       {"ruby -e 'def hot = (1 while true); def down(n) = n > 0 ? down(n - 1) : hot; down 400'",
        "php -r 'function hot() { while (1); } function down($n) { $n ? down($n - 1) : hot(); } "
        "down(400);'",
        "perl -e 'sub hot { 1 while 1 } sub down { $_[0] ? down($_[0] - 1) : hot() } down(400)'"}) {
    const Recording run = Script(absl::StrCat("record -- ", ForCpuSeconds(1), start));
    const double kept = run.Sum("cpu-clock:u", [](const json& stack, const std::string& folded) {
      return stack.value("cut_reason", "") == "too-deep" && absl::StrContains(folded, "down (") &&
             absl::StrContains(folded, "hot (");
    });
    EXPECT_GT(kept / run.Book("cpu-clock:u", "attributed"), 0.5) << start;
  }
}

TEST(Runtimes, APerlEvalBlockIsNoFrameWhileCodeIsCompiled) {
  const Recording run =
      Script("record -- " + ForCpuSeconds(1) +
             "perl -e 'sub hot { 1 while 1 } sub tries { eval { hot() } } BEGIN { "
             "tries() }'");
  EXPECT_GT(Share(run, ";main::tries (-e);main::hot (-e);"), 0.8) << run["stacks"];
}

// As .NET does. The code is a jump to itself.
TEST(Runtimes, CodeInAMemfdThatKeepsChangingIsWalkedInTheKernel) {
  const Recording run =
      Script(R"(cc -D_GNU_SOURCE -include sys/mman.h -include unistd.h -x c -o jit - <<'END'
      int main(void) {
        int file = memfd_create("code", 0);
        write(file, "\xeb\xfe", 2);
        if (fork()) ((void (*)(void))mmap(0, 2, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0))();
        while (usleep(100) == 0) write(file, "", 1);
      }
END
      record -F 999 -d 1 -- ./jit)");
  EXPECT_GT(run["agent"]["samples_finished_in_kernel"].get<int>(),
            4 * run["agent"]["samples_finished_in_agent"].get<int>());
}

// Old builds of Ruby and PHP start like this.
TEST(Runtimes, AnEntryPointWithoutCfiEndsTheStack) {
  const Recording run = Script(R"sh(objcopy -R .eh_frame $(cc -print-file-name=Scrt1.o) Scrt1.o
      echo 'int main(void) { for (;;); }' | cc -B. -pie -fPIE -x c -o old -; record -d 0.2 -- ./old)sh");
  EXPECT_GE(Share(run, ";main;"), 0.9);
}

// `scripts/test runtimes` tests these in depth, and in many versions.
TEST(Runtimes, DebiansBuildsNeedNoFlags) {
  for (const auto& [start, chain] : kChainPrograms) {
    const Recording run = Script(absl::StrCat("record -- ", start, " spin 500"));
    EXPECT_GE(ShareOfOwn(run, chain.substr(chain.rfind(';', chain.size() - 2)), {chain}), 0.95)
        << start << run["stacks"].dump().substr(0, 1500);
  }
}
#endif

TEST(Runtimes, NodeWithItsFlagsForPerf) {
  const Recording run = Script(
      "record -- sh -c 'node --perf-basic-prof --interpreted-frames-native-stack "
      "--no-turbo-inlining \"$SOURCES/nested.js\" & wait; "
      "echo $! >pid'\n"
      "rm /tmp/perf-$(cat pid).map");
  EXPECT_GT(Share(run, "inner "), 0.7) << run["stacks"].dump().substr(0, 1500);
  EXPECT_GE(ShareOfOwn(run, "inner ", {"outer ", "node::Start"}), 0.9);
}

TEST(Runtimes, JavaWithItsFlagsForPerf) {
  const Recording run = Script(
      "javac -d . \"$SOURCES/Nested.java\"; record -- sh -c 'java -XX:+PreserveFramePointer "
      "-XX:-Inline "
      "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit Nested & wait; echo $! >pid'\n"
      "rm /tmp/perf-$(cat pid).map");
  EXPECT_GT(Share(run, "Nested.inner"), 0.7) << run["stacks"].dump().substr(0, 1500);
  EXPECT_GE(ShareOfOwn(run, "Nested.inner", {"JavaCalls::call_helper"}), 0.9);
}

TEST(Runtimes, AnUnknownOneKeepsItsNativeStackAndGetsARemedy) {
  constexpr char kRemedy[] = "build it with -DLUAJIT_USE_PERFTOOLS";
  constexpr char kStart[] =
      "luajit -e 'io.open(\"ready\", \"w\") while 1 do x = math.tan(os.clock()) for i = 1, 9999 do "
      "x = x % 7 + i end end' & until [ -e ready ]; do sleep 0.1; done; ";
  const Recording run = Script(absl::StrCat(kStart, "record -F 999 -d 1.5 -p $!"));
  EXPECT_THAT(run["warnings"].get<std::vector<std::string>>(),
              testing::ElementsAre(HasSubstr(kRemedy)));
  const Result doctor = Shell(absl::StrCat(kStart, "pmuagent doctor -p $!"));
  EXPECT_EQ(doctor.status, 0);
  EXPECT_THAT(doctor.out, testing::ContainsRegex("\nwarn  runtime +LuaJIT"));
  EXPECT_THAT(doctor.out, HasSubstr(kRemedy));
}

TEST(Runtimes, AnUnknownVersionKeepsItsNativeStackAndGetsAWarning) {
  const Recording run = Script(R"(
      echo 'int ruby_api_version[] = {9, 9}; int main(void) { for (;;); }' | cc -rdynamic -x c -o ruby -
      record -F 999 -d 1.5 -- ./ruby)");
  EXPECT_GE(Share(run, ";main;"), 0.9);
  EXPECT_THAT(run["warnings"].get<std::vector<std::string>>(),
              testing::ElementsAre(HasSubstr("is Ruby 9.9, so it has native frames only")));
}

TEST(Doctor, TellsOfANativeProcessAndRefusesAMissingOne) {
  const Result result = Shell(R"(
      echo 'int main(void) { fopen("ready", "w"); pause(); }' | cc -s -include stdio.h -include unistd.h -x c -o bare -
      ./bare & until [ -e ready ]; do sleep 0.1; done; pmuagent doctor -p " $! "; pmuagent doctor -p 99999)");
  EXPECT_THAT(result.out,
              testing::ContainsRegex("process +[0-9]+ is bare\nok +runtime +native code\n"
                                     "warn +symbols[^\n]*bare"));
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("there is no process 99999"));
}

TEST(Runtimes, DeepPythonKeepsItsInnermostFrames) {
  const Recording run = Script(
      "record -- python3 -c '"
      "def hot():\n for i in range(30000000): pass\ndef down(n): down(n - 1) if n else "
      "hot()\ndown(400)'");
  EXPECT_GT(run.Sum("cpu-clock:u",
                    [](const json& stack, const std::string& folded) {
                      return stack["complete"] == false &&
                             absl::StrContains(folded, ";down (<string>);hot (<string>);");
                    }) /
                run.Book("cpu-clock:u", "attributed"),
            0.8);
}

TEST(Runtimes, StrippedGoFromEachLinker) {
  for (const char* linker : {"bfd", "lld"}) {
    const Recording run = Script(absl::StrCat(
        "GOPATH=$PWD/go go build -buildmode=pie "
        "-ldflags='-s -w -linkmode=external -extldflags=-fuse-ld=",
        linker, "' -o a \"$SOURCES/go/main.go\"; record -- ", ForCpuSeconds(1), "./a"));
    EXPECT_GE(Share(run, ";runtime.main;main.main;main.outer;"), 0.8) << linker;
  }
}

constexpr char kPython[] = "python3 ";

#ifdef __x86_64__
// Of the event's weight, the share on stacks with `part`, whether they are whole or cut.
double ShareOfAny(const Recording& run, const char* event, const std::string& part) {
  return run.Sum(event, [&](auto&, auto& folded) { return absl::StrContains(folded, part); }) /
         run.Book(event, "attributed");
}

TEST(Runtimes, PythonFramesOutliveACutBelowThem) {
  const std::string job = absl::StrCat(R"(
      echo '.globl spin; .type spin, @function; spin: xor %ebp, %ebp; push %rbp; 1: jmp 1b; .size spin, . - spin' |
        cc -shared -x assembler -o spin.so - -z noexecstack
      printf 'import ctypes\ndef inner(): ctypes.CDLL("./spin.so").spin()\ndef outer(): inner()\nouter()' >job.py
      )");
  // In the second, no sample ever has the interpreter on its native stack.
  for (const std::string& record :
       {absl::StrCat("record -d 1 -- ", kPython, "job.py"),
        absl::StrCat(kPython, "job.py & once_busy $! 30; record -d 1 -p $!")}) {
    EXPECT_GE(
        ShareOfAny(Script(job + record), "cpu-clock:u", ";outer (job.py);inner (job.py);spin;"),
        0.8)
        << record;
  }
}
#endif

TEST(Runtimes, ABlockedPythonThreadHasItsFrames) {
  const Recording run = Script(absl::StrCat(
      R"(printf 'import time\ndef inner(): open("ready", "w"); time.sleep(99)\ndef outer(): inner()\nouter()' >job.py; )",
      kPython, "job.py & until [ -e ready ]; do sleep 0.1; done; record --off-cpu -d 0.3 -p $!"));
  EXPECT_GE(run.ShareWith("off-cpu", ";outer (job.py);inner (job.py);"), 0.99) << run["stacks"];
}

TEST(Runtimes, PythonImportsHaveTheirImporters) {
  const Recording run = Script(absl::StrCat(
      R"(for i in $(seq 12); do echo import m$((i + 1)) >m$i.py; done
         printf 'def hot():\n for i in range(30000000): pass\nhot()' >m13.py; record -- )",
      kPython, "-B m1.py"));
  EXPECT_GE(
      ShareOfOwn(run, "hot (m13.py)", {"<module> (m1.py)", "<module> (m7.py)", "_find_and_load"}),
      0.98);
}

TEST(Jitdump, NamesCodeBeforeAndAfterItMoves) {
  const Recording run = Script("cc -O2 -o jit \"$SOURCES/jitdump.c\"; record -- ./jit");
  for (const char* part :
       {";main;before_move;first;", ";main;after_move;first;", ";main;in_old_place;second;"})
    EXPECT_GT(Share(run, part), 0.15) << part << run["stacks"].dump().substr(0, 1500);
  for (const char* part : {";before_move;second;", ";after_move;second;", ";in_old_place;first;"})
    EXPECT_EQ(Share(run, part), 0) << part;
}

TEST(Jitdump, OfNode) {
  const Recording run =
      Script("record -- node --perf-prof --no-turbo-inlining \"$SOURCES/nested.js\"");
  EXPECT_GT(Share(run, "inner "), 0.7) << run["stacks"].dump().substr(0, 1500);
}

}  // namespace
}  // namespace pmuagent::live

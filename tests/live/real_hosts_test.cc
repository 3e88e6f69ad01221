// The ways in which processes live, binaries are built and names are kept on a real host.
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

// `build NAME FLAGS` builds lives.c as NAME, with NAME_work as the function that spins.
Recording Script(const std::string& script) {
  return Recording(R"(set -e
    build() { name=$1; shift; ${CC:-cc} -O2 -fno-optimize-sibling-calls -pthread -DWORK=${name}_work -o $name "$SOURCES/lives.c" "$@"; }
    record() { pmuagent --format json -e cpu-clock:u "$@"; }
    )" + script);
}

double Share(const Recording& run, const std::string& part) {
  return run.ShareWith("cpu-clock:u", part);
}

struct Case {
  const char* name;
  const char* script;
  const char* stack;  // Part of every whole stack,
  double share;       // on at least this share of the weight.
};

class RealHosts : public testing::TestWithParam<Case> {};

TEST_P(RealHosts, GiveTheTrueStack) {
  const Recording run = Script(GetParam().script);
  EXPECT_GE(Share(run, GetParam().stack), GetParam().share) << run["stacks"].dump().substr(0, 1500);
}

#define SPIN "; record -- ./a spin 400"
constexpr char kMain[] = ";main;a_work;";

INSTANTIATE_TEST_SUITE_P(
    , RealHosts,
    testing::Values(
        Case{"ShortLives",
             "build a; record --comm a -- sh -c 'for i in $(seq 200); do ./a spin 10; done'", kMain,
             0.9},
        Case{"Fork", "build a; record -- ./a fork", kMain, 0.97},
        Case{"Vfork", "build a; record -- ./a vfork", kMain, 0.97},
        Case{"MainThreadExits", "build a; ./a orphan & sleep 0.1; record -p $! -d 1",
             ";outlive;a_work;", 0.97},
        Case{"ReplacedOnDisk",
             "build a; build b; ./a spin 9000 & sleep 0.1; mv b a; record -p $! -d 0.4", kMain,
             0.97},
        Case{"Memfd", "build a; build b; record -- ./b memfd ./a spin 400", kMain, 0.97},
        Case{"Container",
             "build a -static; build b -static; mkdir -p root$PWD; mv a root$PWD/b\n"
             "record --comm b -- unshare --pid --fork chroot root $PWD/b spin 400",
             kMain, 0.97},
        Case{"Overlay",
             "build a -static; mkdir t; mount -t tmpfs none t; mkdir t/low t/up t/work root; mv a "
             "t/low\n"
             "mount -t overlay none -o lowerdir=t/low,upperdir=t/up,workdir=t/work root\n"
             "record --comm a -- chroot root /a spin 400",
             kMain, 0.97},
        Case{"LostSideBand",
             "build a; record --side-band-kib 8 --comm a -- sh -c 'kill -STOP $PPID; for i in "
             "$(seq 100); do /bin/true; done\n"
             "./a spin 1500 & sleep 0.01; kill -CONT $PPID; wait'",
             kMain, 0.97},
        Case{"Vdso", "build a; record -- ./a vdso", ";main;read_clock;", 0.97},
        Case{"PltBfd", "build a; record -- ./a plt", ";main;call_through_plt;", 0.97},
        Case{"PltLld", "build a -fuse-ld=lld; record -- ./a plt", ";main;call_through_plt;", 0.97},
        Case{"PltMold", "build a -fuse-ld=mold; record -- ./a plt", ";main;call_through_plt;",
             0.97},
        Case{"Static", "build a -static" SPIN, kMain, 0.97},
        Case{"StaticPie", "build a -static-pie" SPIN, kMain, 0.97},
        Case{"NotPie", "build a -no-pie" SPIN, kMain, 0.97},
        Case{"Musl", "CC=musl-gcc build a" SPIN, kMain, 0.97},
        Case{"MuslStatic", "CC=musl-gcc build a -static" SPIN, kMain, 0.97},
        Case{"InsideMusl", "CC=musl-gcc build a; record -- ./a libc", ";main;use_libc;", 0.97},
        Case{"InsideStaticMusl", "CC=musl-gcc build a -static; record -- ./a libc",
             ";main;use_libc;", 0.97},
        Case{"DebugFrameOnly", "build a -g -fno-asynchronous-unwind-tables" SPIN, kMain, 0.97},
        Case{"InlinedCall", "build a -g" SPIN, ";main;a_work;inlined_loop;", 0.9},
        Case{"CompressedDwarf", "build a -g -gz" SPIN, ";main;a_work;inlined_loop;", 0.9},
        Case{"DebugLink",
             "build a -g -Wl,--build-id=none; objcopy --only-keep-debug a a.debug; strip a\n"
             "objcopy --add-gnu-debuglink=a.debug a" SPIN,
             kMain, 0.97},
        Case{"BuildIdInTheTargetsRoot",
             "build a -static -Wl,--build-id=0xabcdef01; d=root/usr/lib/debug/.build-id/ab; mkdir "
             "-p $d\n"
             "objcopy --only-keep-debug a $d/cdef01.debug; strip -o root/a a; record --comm a -- "
             "chroot root /a spin 400",
             kMain, 0.97},
        Case{"MiniDebugInfo",
             "build a; objcopy --only-keep-debug a mini; xz mini; strip a; objcopy --add-section "
             ".gnu_debugdata=mini.xz a" SPIN,
             kMain, 0.97},
        Case{"Debuginfod",
             "build a -g -Wl,--build-id=0xabcdef01; mkdir -p server/buildid/abcdef01; cp a "
             "server/buildid/abcdef01/debuginfo\n"
             "strip a; export DEBUGINFOD_URLS=file://$PWD/server DEBUGINFOD_CACHE_PATH=$PWD/cache\n"
             "record -- ./a spin 50 >unasked; if grep -q a_work unasked; then exit 1; fi; record "
             "--debuginfod -- ./a spin 400",
             kMain, 0.97},
        Case{"OddSymbol",
             "build a; objcopy --redefine-sym \"a_work=$(printf 'x;y z\\n\\377')\" a" SPIN,
             ";main;x:y z?\ufffd;", 0.97},
        Case{"Cxx", "build a; objcopy --redefine-sym a_work=_ZN2ns4spinEl a" SPIN,
             ";main;ns::spin;", 0.97},
        Case{"RustLegacy",
             "build a; objcopy --redefine-sym a_work=_ZN1m4spin17h0123456789abcdefE a" SPIN,
             ";main;m::spin;", 0.97},
        Case{"RustV0", "build a; objcopy --redefine-sym a_work=_RNvCs1234_1m4spin a" SPIN,
             ";main;m::spin;", 0.97},
        Case{"DebugFileIsAFifo",
             "build a; objcopy --only-keep-debug a a.debug; objcopy --add-gnu-debuglink=a.debug a; "
             "rm a.debug; mkfifo a.debug" SPIN,
             kMain, 0.97}),
    [](const auto& info) { return std::string(info.param.name); });

// The first program does a quarter of the work and the second the rest, at the same addresses.
TEST(Succession, EachProgramKeepsItsOwnNames) {
  for (const char* script : {"build a -no-pie; build b -no-pie; record -- ./a exec ./b spin 600",
                             "build a -no-pie; build b -no-pie; record -- sh -c 'for p in \"a spin "
                             "200\" \"b spin 600\"; do\n"
                             "echo 500 >/proc/sys/kernel/ns_last_pid; ./$p; done'",
                             "build a -shared -fPIC; build b -shared -fPIC; build c; record -- ./c "
                             "dlopen ./a a_work ./b b_work"}) {
    const Recording run = Script(script);
    EXPECT_NEAR(Share(run, ";a_work;"), 0.25, 0.06) << script;
    EXPECT_GE(Share(run, ";a_work;") + Share(run, ";b_work;"), 0.97) << script;
  }
}

TEST(Names, SourceLines) {
  const Result lines = Shell(
      "cc -O2 -g -o a \"$SOURCES/lives.c\"; grep -n 'tests expect' \"$SOURCES/lives.c\" | cut -d: "
      "-f1 >&2\n"
      "pmuagent -e cpu-clock --sort srcline --rows 1 -- ./a spin 300 2>/dev/null");
  EXPECT_THAT(lines.out, HasSubstr("lives.c:" + lines.err));
}

TEST(Names, AStrippedFunctionIsOneRowAtItsOffset) {
  const Result run = Shell(
      "cc -O2 -o a \"$SOURCES/lives.c\"; nm a | sed -n 's/^0*\\(.*\\) T work$/[a+0x\\1]/p' >&2; "
      "strip a\n"
      "pmuagent -e cpu-clock --sort symbol --rows 1 -- ./a spin 300 2>/dev/null");
  ASSERT_THAT(run.err, HasSubstr("[a+0x"));
  EXPECT_THAT(run.out, HasSubstr(run.err));
}

TEST(Names, NoNameIsBorrowed) {
  for (const char* script :
       {"build a; strip -N a_work a; record -- ./a spin 200",
        "build a; build b; record -- sh -c './a spin 200; cp b a'",
        "build a; build b -Wl,--build-id=0x0123456789012345678901234567890123456789; touch -r a b\n"
        "record -- sh -c './a spin 200; cp -p b a'"}) {
    EXPECT_GT(Share(Script(script), "+0x"), 0.9) << script;
  }
}

TEST(Names, AnUntrustworthyDebugFileIsPassedOver) {
  const auto named = [](const std::string& change) {
    return Share(Script(absl::StrCat("build a -static; mkdir root; objcopy --only-keep-debug a "
                                     "root/d; objcopy -S --add-gnu-debuglink=root/d a root/a\n",
                                     change, "; record --comm a -- chroot root /a spin 100")),
                 ";a_work;");
  };
  EXPECT_GT(named("true"), 0.9);
  for (const char* change :
       {"chown nobody root/d", "mv root/d d; ln -s $PWD/d root/d", "mv root/d d; ln -s ../d root/d",
        "truncate -s 1G root/d", "rm root/d; mknod root/d c 1 5"}) {
    EXPECT_EQ(named(change), 0) << change;
  }
}

#ifdef __x86_64__
TEST(Names, AZeroWhereTheReturnAddressShouldBeIsNoFirstFrame) {
  const Recording run = Script(
      R"(echo 'int main(void) { asm("push $0; 1: jmp 1b"); }' >a.c; cc -O2 -o a a.c; record -d 0.3 -- ./a)");
  EXPECT_THAT(run.result.out, HasSubstr(R"(["[truncated]","main"])"));
}
#endif

TEST(Runtimes, DeepPythonKeepsItsInnermostFrames) {
  const Recording run = Script(
      "record -- ${PMUAGENT_TEST_PYTHON:-python3} -c '"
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

#ifdef __x86_64__
TEST(Names, A32BitProcessGetsItsLeaf) {
  const Recording run = Script(
      "echo 'void _start(void) { for (;;); }' >a.c; cc -m32 -static -nostdlib -o a a.c; record -d "
      "0.3 -- ./a");
  EXPECT_EQ(run["stacks"][0]["frames"], json({"[truncated]", "_start"}));
}
#endif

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
    EXPECT_GE(
        Share(run(absl::StrCat(change, "; ", later)), ";main;run_generated_code;[anon+0x1000000"),
        0.9)
        << change;
  }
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
      "GOCACHE=$PWD/cache GOPATH=$PWD/go ${PMUAGENT_TEST_GO:-go} build -ldflags='-s -w' -o a "
      "\"$SOURCES/go/main.go\"; record -- ./a");
  EXPECT_GE(Share(run, ";runtime.goexit;runtime.main;main.main;main.outer;"), 0.9)
      << run["stacks"].dump().substr(0, 1500);
  EXPECT_GT(Share(run, ";main.outer;main.inner;"), 0.1);
  EXPECT_GT(Share(run, ";runtime.asmcgocall;"), 0.1);
}

TEST(Runtimes, Python) {
  const Recording run = Script("record -- ${PMUAGENT_TEST_PYTHON:-python3} \"$SOURCES/nested.py\"");
  EXPECT_GE(Share(run, ";inner (nested.py);"), 0.9) << run["stacks"].dump().substr(0, 1500);
  EXPECT_GT(Share(run, ";<module> (nested.py);outer (nested.py);inner (nested.py);"), 0.2);
  EXPECT_GT(Share(run, ";_PyEval_EvalFrameDefault;inner (nested.py);"), 0.2);
  EXPECT_GT(Share(run, ";through_c (nested.py);"), 0.2);
  EXPECT_EQ(Share(run, ";through_c (nested.py);inner"), 0);
  EXPECT_THAT(Shell("pmuagent -e cpu-clock --sort srcline --rows 5 -- "
                    "${PMUAGENT_TEST_PYTHON:-python3} \"$SOURCES/nested.py\"")
                  .out,
              HasSubstr("nested.py:7\n"));
}

TEST(Runtimes, Node) {
  const Recording run = Script(
      "record -- sh -c 'node --perf-basic-prof --interpreted-frames-native-stack "
      "--no-turbo-inlining \"$SOURCES/nested.js\" & wait; "
      "echo $! >pid'\n"
      "rm /tmp/perf-$(cat pid).map");
  EXPECT_GT(Share(run, "inner "), 0.7) << run["stacks"].dump().substr(0, 1500);
  EXPECT_GE(ShareOfOwn(run, "inner ", {"outer ", "node::Start"}), 0.9);
}

TEST(Runtimes, Java) {
  const Recording run = Script(
      "javac -d . \"$SOURCES/Nested.java\"; record -- sh -c 'java -XX:+PreserveFramePointer "
      "-XX:-Inline "
      "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit Nested & wait; echo $! >pid'\n"
      "rm /tmp/perf-$(cat pid).map");
  EXPECT_GT(Share(run, "Nested.inner"), 0.7) << run["stacks"].dump().substr(0, 1500);
  EXPECT_GE(ShareOfOwn(run, "Nested.inner", {"JavaCalls::call_helper"}), 0.9);
}

}  // namespace
}  // namespace pmuagent::live

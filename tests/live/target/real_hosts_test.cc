// The ways in which processes live, binaries are built and names are kept on a real host.
#include <absl/strings/str_cat.h>

#include "tests/live/lives.h"

namespace pmuagent::live {
namespace {

struct Case {
  const char* name;
  const char* script;
  const char* stack;  // Part of every whole stack,
  double share;       // on at least this share of the weight.
};

class RealHosts : public testing::TestWithParam<Case> {};

TEST_P(RealHosts, GiveTheTrueStack) {
  const Recording run = Script(GetParam().script);
  EXPECT_GE(Share(run, GetParam().stack), GetParam().share)
      << run["stacks"].dump().substr(0, 1500) << run["agent"] << run.result.err;
}

#define SPIN "; record -- ./a spin 400"
constexpr char kMain[] = ";main;a_work;";
constexpr char kInlined[] = ";main;a_work;inlined_loop;";

INSTANTIATE_TEST_SUITE_P(
    , RealHosts,
    testing::Values(
        Case{"ShortLives",
             "build a; record --comm a -- sh -c 'for i in $(seq 200); do ./a spin 10; done'", kMain,
             0.9},
        Case{"Fork", "build a; record -- ./a fork", kMain, 0.97},
        Case{"Vfork", "build a; record -- ./a vfork", kMain, 0.97},
        Case{"MainThreadExits", "build a; ./a orphan & once_busy $!; record -p $! -d 1",
             ";outlive;a_work;", 0.97},
        Case{"ReplacedOnDisk",
             "build a; build b; ./a spin 9000 & once_busy $!; mv b a; record -F 999 -p $! -d 0.4",
             kMain, 0.97},
        Case{"LinkedAndDeletedBeforeTheAgentLooks",
             "build a; record -F 99 --comm a -- sh -c './a spin 500; kill -STOP $PPID\n"
             "ln a b; ./a spin 300; rm a b; kill -CONT $PPID'",
             kMain, 0.97},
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
        Case{"InlinedCall", "build a -g" SPIN, kInlined, 0.9},
        Case{"CompressedDwarf", "build a -g -gz" SPIN, kInlined, 0.9},
        Case{"ZstdDwarf", "build a -g; objcopy --compress-debug-sections=zstd a" SPIN, kInlined,
             0.9},
        Case{"ZdebugSections", "build a -g; objcopy --compress-debug-sections=zlib-gnu a" SPIN,
             kInlined, 0.9},
        Case{"SplitDwarf4", "build a -gdwarf-4 -gsplit-dwarf" SPIN, kInlined, 0.9},
        Case{"SplitDwarf5", "build a -gdwarf-5 -gsplit-dwarf" SPIN, kInlined, 0.9},
        Case{"SplitDwarfOfClang",
             "CC=clang build a.o -c -g -gsplit-dwarf -DWORK=a_work; cc -o a a.o" SPIN, kInlined,
             0.9},
        Case{"SplitDwarf64", "build a -g -gdwarf64 -gsplit-dwarf" SPIN, kInlined, 0.9},
        Case{"SplitDwarfWithTypeUnits", "build a -g -gsplit-dwarf -fdebug-types-section" SPIN,
             kInlined, 0.9},
        Case{"SplitDwarfInTheObject",
             "CC=clang build a.o -c -g -gsplit-dwarf=single -DWORK=a_work; cc -o a a.o" SPIN,
             kInlined, 0.9},
        Case{"DwarfPackage4",
             "build a -gdwarf-4 -gsplit-dwarf; $(command -v dwp || echo llvm-dwp) -e a -o a.dwp; "
             "rm *.dwo" SPIN,
             kInlined, 0.9},
        Case{"DwarfPackage5",
             "CC=clang build a.o -c -gdwarf-5 -gsplit-dwarf -DWORK=a_work; cc -o a a.o; llvm-dwp "
             "-e a -o a.dwp; rm *.dwo" SPIN,
             kInlined, 0.9},
        Case{"SplitDwarfOfAnotherBuild",
             "build a -g -gsplit-dwarf; build b -g -gsplit-dwarf -Dinlined_loop=other; mv b*.dwo "
             "a*.dwo; record -- ./a spin 400 >out; if grep -qE 'b_work|other' out; then exit 1; "
             "fi; cat out",
             kMain, 0.97},
        Case{"Dwz", "build a -g; build b -g; dwz -m shared -r a b" SPIN, kInlined, 0.9},
        Case{"DwzOfDwarf5", "build a -g; build b -g; dwz -5 -m shared -M $PWD/shared a b" SPIN,
             kInlined, 0.9},
        Case{"LinkTimeOptimisation", "build a -g -flto" SPIN, ";a_work;inlined_loop;", 0.9},
        Case{"NoSectionHeaders", "build a -rdynamic; llvm-strip --strip-sections a" SPIN, kMain,
             0.97},
        Case{"NoEhFrameHeader", "build a -Wl,--no-eh-frame-hdr" SPIN, kMain, 0.97},
        Case{"StartedByTheLoader",
             "build a; record -- $(ldd a | grep -o '/[^ ]*/ld-[^ ]*' | tail -1) ./a spin 400",
             kMain, 0.97},
        Case{"CodeMovedToAnonymousMemory", "build a; record -- ./a move-code 800", kMain, 0.97},
        Case{"CodeMovedToADeletedFile", "build a -no-pie; record -- ./a move-code 800 file", kMain,
             0.97},
        Case{"CodeOfALibraryMoved",
             "build a -shared -fPIC; echo >b.c; cc -o b b.c ./a; record -- ./b move-code 800",
             kMain, 0.97},
        Case{"CodeMovedBeforeTheRun",
             "build a; ./a move-code 9000 & once_busy $!; record -F 999 -p $! -d 0.3", kMain, 0.97},
        Case{"OverwrittenWithItsSizeAndTime",
             "build a; build b -Dmain=unused -DWORK=a_work -Wl,--defsym=main=unused; truncate -s "
             "64K a b; touch -r a b\n"
             "record -- sh -c './b spin 20; cp -p a b; ./b spin 900'",
             kMain, 0.9},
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

// As in Debian 13's musl, main's caller has no CFI and keeps argv in the frame pointer's register.
TEST(Names, APointerToTheArgumentsIsNoFramePointer) {
  const Recording run = Script(R"(cat >a.c <<'END'
      #include <unistd.h>
      int main(void) { for (getpid();;); }
      asm(".globl _start; _start: lea 8(%rsp), %rbp; and $-16, %rsp; call stage\n"
          "stage: push %rax; call main; hlt");
END
      cc -O2 -nostartfiles -o a a.c; record -d 0.3 -- ./a word)");
  EXPECT_GT(Share(run, ";main;"), 0.8) << run["stacks"];
}

TEST(Names, A32BitProcessGetsItsLeaf) {
  const Recording run = Script(
      "echo 'void _start(void) { for (;;); }' >a.c; cc -m32 -static -nostdlib -o a a.c; record -d "
      "0.3 -- ./a");
  EXPECT_EQ(run["stacks"][0]["frames"], json({"[truncated]", "_start"}));
}
#endif

}  // namespace
}  // namespace pmuagent::live

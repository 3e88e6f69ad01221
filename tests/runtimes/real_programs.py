"""A real program for each runtime. Each function makes the input in this folder, and returns the arguments."""
import pathlib
import re
import shutil
import subprocess
import unittest
import zipfile

from harness import ROOT

JAVA_8_SOURCES = ROOT / "build" / "conda" / "openjdk-8" / "src.zip"
DEBIAN_PYTHON_PACKAGES = "/usr/lib/python3/dist-packages"


def javac(program, runs=12):
    """Compiles the copy of Apache BCEL in Java 8's sources many times, so that javac gets compiled too."""
    if not JAVA_8_SOURCES.exists():
        raise unittest.SkipTest("it needs Java 8 from conda-forge")
    with zipfile.ZipFile(JAVA_8_SOURCES) as sources:
        for name in sources.namelist():
            if name.startswith("com/sun/org/apache/bcel/") and name.endswith(".java"):
                copy = pathlib.Path(name.removeprefix("com/sun/org/apache/"))
                copy.parent.mkdir(parents=True, exist_ok=True)
                text = sources.read(name).replace(b"com.sun.org.apache.bcel", b"bcel")
                copy.write_bytes(re.sub(rb"import .*SecuritySupport;|SecuritySupport\.getSystem(?=Property)",
                                        lambda found: b"" if b"import" in found[0] else b"System.get", text))
    pathlib.Path("Again.java").write_text("""class Again { public static void main(String[] arguments) {
        for (int run = 0; run < %d; run++)
          if (com.sun.tools.javac.Main.compile(arguments) != 0) System.exit(1); } }""" % runs)
    path = f".:{program.resolve().parents[1]}/lib/tools.jar"
    subprocess.run([program.resolve().with_name("javac"), "-cp", path, "Again.java"], check=True)
    return ["-cp", path, "Again", "-nowarn", "-d", ".", *pathlib.Path().glob("bcel/**/*.java")]


def tsc(program, runs=8):
    """Checks TypeScript's own declarations, and those of the language and the DOM."""
    pathlib.Path("again.js").write_text("""const library = '/usr/share/nodejs/typescript/lib/typescript';
        const ts = require(library);
        for (let run = 0; run < process.argv[2]; run++)
          process.exitCode |= ts.getPreEmitDiagnostics(ts.createProgram([library + '.d.ts'], {types: []})).length;""")
    return ["again.js", runs]


def docutils(program, runs=1):
    """Turns Python's language reference into HTML with the library that Sphinx is built on."""
    pathlib.Path("convert.py").write_text(f"""import sys
sys.path.append("{DEBIAN_PYTHON_PACKAGES}")
import docutils.core, pydoc_data.topics
for run in range({runs}):
    docutils.core.publish_string("\\n".join(pydoc_data.topics.topics.values()), writer_name="html",
                                 settings_overrides={{"report_level": 5, "halt_level": 5}})""")
    return ["-B", "-Wignore", "convert.py"]


def rdoc(program):
    """Documents the HTTP client and the option parser of Ruby's library."""
    library = next(program.parents[1].glob("lib/ruby/[0-9]*"))
    return [program.with_name("rdoc"), "--quiet", "--dry-run", library / "net", library / "optparse.rb"]


def composer(program):
    """Finds every class in eight copies of Debian's PHP libraries."""
    for copy in range(8):
        shutil.copytree("/usr/share/php", f"libraries/{copy}", ignore_dangling_symlinks=True)
    pathlib.Path("composer.json").write_text('{"autoload": {"classmap": ["libraries"]}}')
    return ["-dinclude_path=/usr/share/php", "-derror_reporting=0", "/usr/bin/composer", "-qn", "dump-autoload"]


def pod2man(program):
    """Formats the manuals in Perl's library."""
    manuals = sorted(pathlib.Path("/usr/share/perl").glob("*.*.*/**/*.pod"))
    return ["/usr/bin/pod2man", "--errors=none", *(path for manual in manuals for path in (manual, "/dev/null"))]


REAL_PROGRAMS = {"java": javac, "node": tsc, "python3": docutils, "ruby": rdoc, "php": composer, "perl": pod2man}

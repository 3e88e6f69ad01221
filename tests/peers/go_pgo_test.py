"""Has Go's compiler use our profile of a Go program. It must be Go 1.21 or newer."""

import os
import pathlib
import subprocess
import tempfile
import unittest

SOURCE = pathlib.Path(__file__).resolve().parents[1] / "workloads" / "pgo" / "main.go"


class GoPgo(unittest.TestCase):
    def test_the_compiler_inlines_and_devirtualises_what_is_hot(self):
        with tempfile.TemporaryDirectory() as folder:
            def shell(script):
                done = subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True, text=True,
                                      env=os.environ | {"GOCACHE": folder + "/cache", "CGO_ENABLED": "0"})
                self.assertEqual(done.returncode, 0, done.stderr)
                return done.stderr

            plain = shell(f"cp {SOURCE} .; $GO build -gcflags=-m -o app main.go")
            self.assertNotIn("inlining call to mix", plain)
            self.assertNotIn("devirtualizing", plain)
            shell("""pmuagent -e cpu-clock,faults -o run.pb.gz -- ./app
                     pmuagent daemon -e cpu-clock -F 999 --max-overhead 100 --spool spool -- ./app
                     pmuagent report spool -o spool.pgo""")
            for profile in "run.pb.gz", "spool.pgo":
                with self.subTest(profile):
                    guided = shell(f"$GO build -pgo={profile} -gcflags=-m -o app main.go")
                    self.assertIn("inlining call to mix", guided)
                    self.assertIn("PGO devirtualizing interface call shape.Area to Square.Area", guided)


if __name__ == "__main__":
    unittest.main()

// How to start tests/workloads/chain.* with each of Debian's runtimes, and the frames that `spin`
// then has.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace pmuagent::live {

// On one CPU the JVM would choose a collector with which it records nothing of an inlined loop.
inline const std::vector<std::pair<std::string, std::string>> kChainPrograms = {
    {"java -XX:-UsePerfData -XX:+UseG1GC -cp " JAVA_CLASSES " Chain",
     ";Chain.main;Chain.outer;Chain.middle;Chain.inner;"},
    {"node \"$SOURCES/node/chain.js\"",
     ";main (chain.js);outer (chain.js);middle (chain.js);inner (chain.js);"},
    {"/usr/bin/python3 \"$SOURCES/chain.py\"",
     ";main (chain.py);outer (chain.py);middle (chain.py);inner (chain.py);"},
    {"/usr/bin/ruby \"$SOURCES/chain.rb\"",
     ";main (chain.rb);outer (chain.rb);middle (chain.rb);inner (chain.rb);"},
    {"php \"$SOURCES/chain.php\"",
     ";main (chain.php);outer (chain.php);middle (chain.php);inner (chain.php);"},
    {"perl \"$SOURCES/chain.pl\"",
     ";main::main (chain.pl);main::outer (chain.pl);main::middle (chain.pl);Shop::Till::inner "
     "(chain.pl);"}};

// Goes before a command that never ends. Its start is then the same share of it on a busy host.
inline std::string ForCpuSeconds(int seconds) {
  return "sh -c '\"$@\" || true' sh prlimit --cpu=" + std::to_string(seconds) + " ";
}

}  // namespace pmuagent::live

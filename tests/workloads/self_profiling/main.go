// Writes Go's own profiles of a little work, in the binary form and as text.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"
)

var kept []byte

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func allocate() {
	for end := cpuTime() + 500*time.Millisecond; cpuTime() < end; {
		kept = make([]byte, 1<<16)
	}
}

func main() {
	cpu, _ := os.Create("cpu.pprof")
	heap, _ := os.Create("heap.pprof")
	runtime.SetBlockProfileRate(1)
	pprof.StartCPUProfile(cpu)
	allocate()
	pprof.StopCPUProfile()
	pprof.WriteHeapProfile(heap)
	for _, name := range []string{"heap", "block", "goroutine", "threadcreate"} {
		text, _ := os.Create(name + ".txt")
		pprof.Lookup(name).WriteTo(text, 1)
	}
}

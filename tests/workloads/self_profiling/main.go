// Writes Go's own CPU and heap profiles of a little work.
package main

import (
	"os"
	"runtime/pprof"
	"time"
)

var kept []byte

//go:noinline
func allocate() {
	for start := time.Now(); time.Since(start) < 500*time.Millisecond; {
		kept = make([]byte, 1<<16)
	}
}

func main() {
	cpu, _ := os.Create("cpu.pprof")
	heap, _ := os.Create("heap.pprof")
	pprof.StartCPUProfile(cpu)
	allocate()
	pprof.StopCPUProfile()
	pprof.WriteHeapProfile(heap)
}

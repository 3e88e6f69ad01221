package main

/*
static volatile long sink;
void in_c(void) { for (long i = 0; i < 1000000000; i++) sink = i; }
*/
import "C"

var sink int

//go:noinline
func inner() {
	for i := 0; i < 1000000000; i++ {
		sink += i & 1
	}
}

//go:noinline
func outer() {
	inner()
	C.in_c()
}

func main() { outer() }

// The compiler inlines mix, and calls Square.Area directly, only if a profile says that they are hot.
package main

type Shape interface{ Area(int) int }
type Square struct{}
type Circle struct{}

func (Square) Area(side int) int {
	for i := 0; i < 40; i++ {
		side = side*side + i
	}
	return side
}

func (Circle) Area(radius int) int { return 3 * radius * radius }

func mix(x int) int {
	for i := 0; i < 8; i++ {
		x = (x ^ x>>7) * 31
		x = (x ^ x>>9) * 37
		x = (x ^ x>>11) * 41
		x = (x ^ x>>13) * 43
		x = (x ^ x>>15) * 47
		x = (x ^ x>>17) * 53
		x = (x ^ x>>19) * 59
		x = (x ^ x>>21) * 61
		x = (x ^ x>>23) * 67
		x = (x ^ x>>25) * 71
	}
	return x
}

var shapes = []Shape{Square{}, Circle{}}
var sink int

//go:noinline
func work(shape Shape) {
	for i := 0; i < 5000000; i++ {
		sink += mix(i)
		sink += shape.Area(i)
	}
}

func main() { work(shapes[0]) }

function inner(n) {
  let total = 0;
  for (let i = 0; i < n; i++) total = (total * 31 + i) | 0;
  return total;
}

function outer() {
  for (let i = 0; i < 3000; i++) globalThis.sink = inner(200000);
}

outer();

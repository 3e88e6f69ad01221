// node chain.js WORK MILLISECONDS does one kind of work below main;outer;middle.
'use strict';
const fs = require('fs');
let sink = 0;

function inner(total) {
  for (let i = 0; i < 20000; i++) total = (total * 31 + i) | 0; // The hot line.
  return total;
}

// Many functions at one call site keep the calls real, so most samples fall in entries and exits.
const steps = [
  function first(value) { return steps[2 + (value & 3)](value + 1) + 1; },
  function second(value) { return value + 2; },
  function third(value) { return value * 3; },
  function fourth(value) { return value - 4; },
  function fifth(value) { return value ^ 5; },
  function sixth(value) { return value >> 6; },
];

function calls() {
  for (let i = 0; i < 2000; i++) sink = steps[i % 6](i);
}

function throughBuiltin() {
  [3, 1, 2].sort(function compare(a, b) {
    sink = inner(sink);
    return a - b;
  });
}

function touch() { Buffer.alloc(40 << 20, 1); }

function sleep(milliseconds) { Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds); }

function nap() { sleep(5); }

// Two functions take turns at being made, compiled and collected, so they reuse each other's memory.
function make(name) {
  return new Function(`return function ${name}(total) { // ${Math.random()}
    for (let i = 0; i < 4000000; i++) total = (total * 31 + i) | 0;
    return total; }`)();
}

function byDay() { sink = make('day')(sink); }

function byEve() { sink = make('eve')(sink); }

function collect() {
  byDay();
  global.gc();
  byEve();
  global.gc();
}

function middle(work) {
  switch (work) {
    case 'spin': sink = inner(sink); break;
    case 'calls': calls(); break;
    case 'builtin': throughBuiltin(); break;
    case 'touch': touch(); break;
    case 'nap': nap(); break;
    case 'sleep': sleep(99000); break;
    case 'collect': collect(); break;
    default: throw new Error(work);
  }
}

function outer(work) { middle(work); }

function main(work, milliseconds) {
  fs.writeFileSync('ready', '');
  for (const until = Date.now() + milliseconds; Date.now() < until;) outer(work);
}

main(process.argv[2], Number(process.argv[3]));

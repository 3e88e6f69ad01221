<?php
// php chain.php WORK MILLISECONDS does one kind of work below main;outer;middle.
function inner($total = 0) {
    for ($i = 0; $i < 20000; $i++) $total = ($total * 31 + $i) % 1000003; // The hot line.
    return $total;
}

class Shop {
    public function sell($item) { return inner($item); }
}

function produce() { yield inner(); }

function touchPages() { return strlen(str_repeat('x', 40 << 20)); }

function nap() { usleep(5000); }

function middle($work) {
    switch ($work) {
        case 'spin': return inner();
        case 'callback': return array_map([new Shop(), 'sell'], [1]);
        case 'generator': return iterator_to_array(produce());
        case 'pcre': return preg_match('/(\w+) (\w+)\d/', str_repeat('abc def ', 20000));
        case 'touch': return touchPages();
        case 'nap': return nap();
        case 'sleep': return sleep(99);
        default: throw new Exception($work);
    }
}

function outer($work) { return middle($work); }

function main($work, $milliseconds) {
    touch('ready');
    for ($until = microtime(true) + $milliseconds / 1000; microtime(true) < $until;) outer($work);
}

main($argv[1] ?? 'spin', $argv[2] ?? 20);

# ruby chain.rb WORK MILLISECONDS does one kind of work below main;outer;middle.
def inner(total = 0)
  i = 0
  total = (total * 31 + (i += 1)) % 1_000_003 while i < 200_000 # The hot line.
  total
end

def blocks
  { 1 => 2 }.each_pair { inner }
end

def threads
  Array.new(3) { Thread.new { 10.times { inner } } }.each(&:join)
end

def fibers
  Fiber.new { inner }.resume
end

def forked
  Process.wait(fork { 5.times { inner } })
end

def nap
  sleep 0.005
end

def touch
  ('x' * (40 << 20)).clear
end

def middle(work)
  case work
  when 'spin' then inner
  when 'blocks' then blocks
  when 'threads' then threads
  when 'fibers' then fibers
  when 'fork' then forked
  when 'nap' then nap
  when 'touch' then touch
  when 'sleep' then sleep 99
  else raise work
  end
end

def outer(work)
  middle(work)
end

def main(work, milliseconds)
  File.write('ready', '')
  finish = Time.now + milliseconds / 1000.0
  outer(work) while Time.now < finish
end

main(ARGV[0], Integer(ARGV[1]))

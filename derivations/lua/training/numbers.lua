-- Integer, bitwise and floating-point loops.

local composite, primes = {}, 0
for n = 2, 50000 do
  if not composite[n] then
    primes = primes + 1
    for multiple = n * n, 50000, n do composite[multiple] = true end
  end
end
assert(primes == 5133)

local longest, start = 0, 0
for first = 1, 1000 do
  local n, steps = first, 0
  while n ~= 1 do
    n = n & 1 == 0 and n >> 1 or 3 * n + 1
    steps = steps + 1
  end
  if steps > longest then longest, start = steps, first end
end
assert(start == 871 and longest == 178)

local slices, quarter_circle, arch = 40000, 0.0, 0.0
for i = 1, slices do
  local x = (i - 0.5) / slices
  quarter_circle = quarter_circle + math.sqrt(1 - x ^ 2) / slices
  arch = arch + math.sin(x * math.pi) / slices
end
assert(math.abs(4 * quarter_circle - math.pi) < 1e-5 and math.abs(arch - 2 / math.pi) < 1e-5)

for _ = 1, 20000 do
  local n = math.random(1000)
  assert(n // 7 * 7 + n % 7 == n and math.floor(n / 7) == n // 7)
end

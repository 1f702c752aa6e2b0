-- Calls, closures, methods, coroutines, errors and the compiler.

local function fibonacci(n)
  if n < 2 then return n end
  return fibonacci(n - 1) + fibonacci(n - 2)
end
assert(fibonacci(23) == 28657)

local Vector = {}
Vector.__index = Vector
function Vector.new(x, y) return setmetatable({ x = x, y = y }, Vector) end
function Vector.__add(a, b) return Vector.new(a.x + b.x, a.y + b.y) end
function Vector:dot(other) return self.x * other.x + self.y * other.y end

local position = Vector.new(0, 0)
for _ = 1, 20000 do position = position + Vector.new(1, 2) end
assert(position:dot(Vector.new(1, 1)) == 60000)

local function adder(n) return function(...) return n + select("#", ...) end end
local sum = 0
for i = 1, 20000 do sum = sum + adder(i)(i, i) end
assert(sum == 200050000)

sum = 0
for value in coroutine.wrap(function() for i = 1, 10000 do coroutine.yield(i) end end) do sum = sum + value end
assert(sum == 50005000)

for i = 1, 2000 do
  local ok, problem = pcall(error, { code = i })
  assert(not ok and problem.code == i)
end

for i = 1, 500 do
  local source = "local t = { n = %d } for k = 1, 3 do if k ~= 2 then t.n = t.n + k end end return t.n"
  assert(load(source:format(i))() == i + 4)
end

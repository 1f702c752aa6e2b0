-- Arrays, hash tables, sorting and the garbage collector.

local numbers = {}
for i = 1, 5000 do table.insert(numbers, math.random(1 << 20)) end
table.sort(numbers, function(a, b) return a > b end)
for i, number in ipairs(numbers) do assert(i == 1 or numbers[i - 1] >= number) end
while #numbers > 0 do table.remove(numbers) end

-- Keys of every kind. Those hashed by address, and the seed of string hashes, differ between ordinary runs.
local map = {}
for i = 1, 5000 do map["key" .. i], map[{}], map[i + 0.5], map[-i] = i, i, i, i end
local sum = 0
for key, value in pairs(map) do
  sum = sum + value
  map[key] = nil
end
assert(sum == 50010000 and next(map) == nil)

local function grow(depth) return depth == 0 and {} or { grow(depth - 1), grow(depth - 1) } end
local function size(node) return node[1] and 1 + size(node[1]) + size(node[2]) or 1 end
for _, mode in ipairs({ "incremental", "generational" }) do
  collectgarbage(mode)
  for _ = 1, 20 do assert(size(grow(9)) == 1023) end
end

local weak = setmetatable({ {}, "kept" }, { __mode = "v" })
collectgarbage()
assert(weak[1] == nil and weak[2] == "kept")

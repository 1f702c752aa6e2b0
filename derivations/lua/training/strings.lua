-- Building, matching and converting strings.

local lines = {}
for i = 1, 4000 do lines[i] = ("item%d = %.2f;"):format(i, i / 4) end
local text = table.concat(lines, "\n")

local count, sum = 0, 0
for index, value in text:gmatch("item(%d+) = ([%d.]+);") do
  count, sum = count + 1, sum + tonumber(value)
  assert(tonumber(index) == count)
end
assert(count == 4000 and sum == 2000500)

local upper, replaced = text:gsub("%l+", string.upper)
assert(replaced == 4000 and upper:lower() == text and upper:find("ITEM4000 ", 1, true))

local newlines = 0
for i = 1, #text do
  if text:byte(i) == 10 and text:sub(i + 1, i + 4) == "item" then newlines = newlines + 1 end
end
assert(newlines == 3999)

for i = 1, 10000 do
  local word = "<" .. i .. ">"
  assert(word:rep(2):reverse():reverse() == word .. word and word:match("^<(.-)>$") == tostring(i))
end

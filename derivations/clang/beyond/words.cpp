// Ordinary C++ to train on: containers, algorithms, streams, lambdas, exceptions and virtual calls.
#include <algorithm>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <sstream>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

using Token = std::variant<long, std::string>;

struct Counter {
    virtual ~Counter() = default;
    virtual void add(const Token &token) = 0;
    virtual std::optional<std::string> commonest() const = 0;
};

template <class Map> class MapCounter final : public Counter {
    using Key = typename Map::key_type;
    Map counts;

public:
    void add(const Token &token) override {
        if (const auto *key = std::get_if<Key>(&token))
            ++counts[*key];
    }

    std::optional<std::string> commonest() const override {
        std::vector<std::pair<Key, int>> rows(counts.begin(), counts.end());
        std::ranges::sort(rows, std::greater{}, [](const auto &row) { return row.second; });
        if (rows.empty())
            return std::nullopt;
        std::ostringstream text;
        text << rows.front().first << ": " << rows.front().second;
        return text.str();
    }
};

int main() {
    const std::function<Token(const std::string &)> parse = [](const std::string &word) -> Token {
        try {
            return std::stol(word);
        } catch (const std::logic_error &) {
            return word;
        }
    };
    std::vector<std::shared_ptr<Counter>> counters{std::make_shared<MapCounter<std::map<long, int>>>(),
                                                   std::make_shared<MapCounter<std::unordered_map<std::string, int>>>()};
    for (std::string word; std::cin >> word;)
        for (const auto &counter : counters)
            counter->add(parse(word));
    for (const auto &counter : counters | std::views::reverse)
        std::cout << counter->commonest().value_or("none") << '\n';
}

from trimtab.yardsticks.reliance import used_and_unused


def test_the_weightiest_of_thousands_of_columns_are_found_in_few_predictions():
    needs, calls = {"c7": 0.5, "c47": 0.2, "c1999": 0.3, "c2500": 0.001}, []

    def trees(names):
        calls.append(names)
        return 1 + sum(needs.get(name, 0) for name in names)

    found = used_and_unused(trees, lambda names: 1.5 + 0.5 * ("c7" in names), [f"c{i}" for i in range(3000)])
    assert found == (["c7", "c1999", "c47"], ["c1999", "c47"]) and len(calls) < 300

"""One table as pandas, R and Excel save it. pandas writes its own; the others' bytes are ours."""

import pandas as pd
import pytest

from pairscore import PairscoreError
from pairscore.io import read_results, read_table
from pairscore.settings import Dialect, Layout
from pairscore.stimuli.headers import header_hint

TABLE = pd.DataFrame(
    {"item": ["a", "a"], "text": ['"Go," she said.', "The café; shut."], "logprob": [-1.5, None]}
)
PANDAS = {
    "index.csv": TABLE.to_csv,
    "tabs.tsv": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "german.csv.gz": lambda path: TABLE.to_csv(path, sep=";", decimal=",", encoding="cp1252"),
    "zipped.csv.zip": TABLE.to_csv,
    "lines.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "records.json": lambda path: TABLE.to_json(path, orient="records", indent=2),
    "merged.xlsx": lambda path: TABLE.set_index(["item", "text"]).to_excel(path),
    "index.parquet": lambda path: TABLE.set_index("item").to_parquet(path),
    "table.feather": TABLE.to_feather,
}
R = '"","item","text","logprob"\n"1","a","""Go,"" she said.",-1.5\n"2","a","The café; shut.",NA\n'
EXCEL = 'item{0}text{0}logprob\r\na{0}"""Go,"" she said."{0}{1}\r\na{0}{2}{0}\r\n{0}{0}\r\n'
BYTES = {
    "write.csv": R.encode(),
    "write2.csv": R.replace('","', '";"').replace(",-1.5", ";-1,5").replace(",NA", ";NA").encode(),
    "utf-8.csv": EXCEL.format(",", "-1.5", "The café; shut.").encode("utf-8-sig"),
    "windows.csv": EXCEL.format(";", "-1,5", '"The café; shut."').encode("cp1252"),
    "unicode.txt": EXCEL.format("\t", "-1.5", "The café; shut.").encode("utf-16"),
}


@pytest.mark.parametrize("name", [*PANDAS, *BYTES])
def test_it_reads_as_the_clean_table(tmp_path, name):
    path = tmp_path / name
    PANDAS[name](path) if name in PANDAS else path.write_bytes(BYTES[name])
    dialect = Dialect(encoding="cp1252" if name in ("german.csv.gz", "windows.csv") else None)
    expected = [("a", '"Go," she said.'), ("a", "The café; shut.")]
    assert (
        read_table(path, hint=header_hint(Layout()), dialect=dialect).select("item", "text").rows()
        == expected
    )
    assert read_table(path, dialect=dialect).select("item", "text").rows() == expected
    assert read_results(path, dialect)[0]["logprob"].to_list() == [-1.5, None]


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_json_that_is_not_records_says_how_to_save_it(tmp_path, orient):
    TABLE.to_json(tmp_path / "in.json", orient=orient)
    with pytest.raises(PairscoreError, match="orient='records'"):
        read_table(tmp_path / "in.json")


@pytest.mark.parametrize(
    "written",
    [
        '"item","text"\n1,"It cost 1,000.\nThen 2,000."\n',
        '"item" "text"\n"1.1" 1 "It cost 1,000.\nThen 2,000."\n',  # a repeated row's name
    ],
)
def test_r_quotes_its_header_so_a_cell_of_several_lines_is_meant(tmp_path, written):
    (path := tmp_path / "in.csv").write_text(written)
    assert read_table(path).select("item", "text").rows() == [("1", "It cost 1,000.\nThen 2,000.")]

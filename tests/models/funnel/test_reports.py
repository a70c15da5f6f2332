"""Reading funnel reports, in every layout and as spreadsheets save them."""

import io
import json
import os
import sys
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchbook as bb
from benchbook._core.sheets import MAX_BYTES, Sheet
from benchbook._models.funnel.reader import read_report

REPORT = """\
model_name,author,params,hash,onnx_exported,assembles,x86_latency,nvidia_latency
é,ann,1500000,9.13E+07,TRUE,TRUE,1.500,0.5
twin,bo,20,777649,True,1,4,0.25
twin,bo,-,00ab,1,0,- ,2
late,,,,FALSE,true,,0
"""
FIGURES = {
    "models": 4,
    "stages": {"onnx_exported": 3, "assembles": 3},
    "devices": {"nvidia": 3, "x86": 2},
    "speedup": {"nvidia": {"n": 2, "min": 3, "median": 9.5, "max": 16}},
}


def as_workbook(text):
    table, buffer = pd.read_csv(io.StringIO(text), dtype={"hash": str}), io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        pd.DataFrame({"notes": ["none"]}).to_excel(writer, sheet_name="cover")
        table.to_excel(writer, sheet_name="report", startrow=2, startcol=1, index=False)
    return buffer.getvalue()


def test_two_reports_that_were_joined_read_as_one(tmp_path):
    header, first, *others = REPORT.splitlines()
    (tmp_path / "joined.csv").write_text("\n".join([header, first, header, *others]), "utf-8")
    assert bb.dashboard(tmp_path / "joined.csv")["models"] == FIGURES["models"]


def in_german(text):
    return (
        text.replace(",", ";").replace(".", ",").replace("TRUE", "WAHR").replace("FALSE", "FALSCH")
    )


@pytest.fixture
def saved(tmp_path):
    def write(content):
        path = tmp_path / "report.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    "saved_as",
    [
        str,
        str.upper,
        as_workbook,
        lambda text: text.replace("\n", "\n,,,,,,ms,ms\n", 1) + "Total,,,,3,3,5.5,3\nSee notes\n",
        in_german,
        lambda text: in_german(text).replace("true;;0\n", "true;;0,0"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t"),
        lambda text: "My report,,\n\n" + text.replace("\n", "\n,,,,,,,\n\n"),
        lambda text: "sep=;\n" + in_german(text).replace("1500000", "1.500.000"),
        lambda text: text.replace("1500000", '"1,500,000"').replace("model_name", " Model Name"),
        lambda text: text.replace("nvidia_latency", "gpu_e2e_latency").replace(
            "onnx_exported", "base_onnx"
        ),
    ],
)
def test_every_format_gives_the_same_figures(saved, saved_as):
    assert bb.dashboard(saved(saved_as(REPORT))) == FIGURES
    assert read_report(saved(saved_as(REPORT))).params == [1500000, 20, None, None]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(saved, encoding):
    path = saved(REPORT.encode(encoding))
    with pytest.raises(ValueError, match=r"line [12] is not UTF-8 text.*--encoding"):
        bb.dashboard(path)
    assert bb.dashboard(path, encoding=encoding) == FIGURES


def test_of_two_sheets_with_reports_the_user_names_one(tmp_path):
    table = pd.read_csv(io.StringIO(REPORT), dtype={"hash": str})
    with pd.ExcelWriter(path := tmp_path / "report.xlsx") as writer:
        table.head(1).to_excel(writer, sheet_name="May", index=False)
        table.to_excel(writer, sheet_name="June", index=False)
    with pytest.raises(ValueError, match="sheets 'May', 'June'; choose one with --sheet"):
        bb.dashboard(path)
    assert bb.dashboard(path, sheet="June") == FIGURES


def test_hashes_stay_text(saved):
    assert read_report(saved(REPORT)).text["hash"] == ["9.13E+07", "777649", "00ab", None]


def test_a_report_in_format_1_opens():
    summary = bb.dashboard(Path(__file__).with_name("format_1.csv"))
    assert (summary["models"], summary["stages"]["assembles"], summary["devices"]) == (
        2,
        1,
        {"x86": 1},
    )


def test_the_oldest_layout_has_only_ratios(saved):
    path = saved("model_name,fp16_onnx,groq_nvidia_e2e_ratio\na,True,2\nb,False,-\nc,True,4\n")
    assert bb.dashboard(path)["speedup"] == {"groq": {"n": 2, "min": 2, "median": 3, "max": 4}}
    assert bb.dashboard(path, baseline="groq")["speedup"]["nvidia"]["min"] == 0.25


def test_any_device_is_read_and_a_measurement_wins_over_an_estimate(saved):
    path = saved("model_name,groq_estimated_latency,groq_latency,my_chip_latency\na,1,2,8\n")
    assert bb.dashboard(path, baseline="My_Chip")["speedup"]["groq"]["median"] == 4


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (
            "model_name;x86_latency\na;1,234\n",
            "row 2, column x86_latency: '1,234' may be 1.234 or 1234",
        ),
        ("model_name,x86_latency\na,1\nb,fast\n", "row 3, column x86_latency"),
        ("model_name;x86_latency\na;0.39\nb;1.234.567\n", "row 3, column x86_latency"),
        ("model_name,x86_latency\na,-1\n", "0 or more"),
        ("model_name,x86_latency,arm_latency\na,1e300,1e-50\n", "too large or too small"),
        ("model_name,groq_nvidia_ratio\na,1e-320\n", "row 2, column groq_nvidia_ratio"),
        ("model_name,assembles\na,maybe\n", "neither TRUE nor FALSE"),
        ("model_name,x86_latency\na,1,5\n", "3 cells under 2 columns"),
        ("model_name,x86_latency,X86_latency\na,1,2\n", "two columns named x86_latency"),
        ("model_name,assembles,x86_latency\na,TRUE", "cut off in row 2"),
        ('model_name,assembles\n"a,TRUE\nb,TRUE\n', "never closed"),
        ("model_name,assembles,format_version\na,TRUE,2\n", "upgrade benchbook"),
        ("experiment,Latency (s)\na,1\n", "has the column model_name"),
        ("model_name,score\na,1\n", "stages such as onnx_exported"),
        ("", "no table"),
        (b"PK\x03\x04broken", "xlsx"),
    ],
)
def test_a_fault_is_named_and_no_page_is_written(saved, command, tmp_path, content, said):
    status, out, err = command("dashboard", saved(content), "-o", tmp_path / "page.html")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert said in err
    assert not (tmp_path / "page.html").exists()


@pytest.mark.parametrize(
    ("before", "now", "said"),
    [
        (
            "model_name,groq_estimated_latency\na,1\n",
            "model_name,groq_latency\na,3\n",
            "takes 3.00 ms on groq (it was estimated at 1.00 ms)",
        ),
        (
            "model_name,hash,x86_latency\na,aa,9\n",
            "model_name,hash,x86_latency\na,bb,3\n",
            "takes 3.00 ms on x86 (it took 9.00 ms for another model or other inputs of that name)",
        ),
        (
            "model_name,x86_latency\na,9\na,3\n",
            "model_name,x86_latency\na,3\n",
            "takes 3.00 ms on x86 (it took 9.00 ms for one of the models of that name)",
        ),
    ],
)
def test_only_measurements_of_one_model_are_called_faster_or_slower(saved, before, now, said):
    path = saved(before)
    previous = path.rename(path.with_name("previous.csv"))
    assert bb.dashboard(saved(now), previous=previous)["changed"][0]["change"] == said


def test_a_baseline_that_the_report_lacks_is_refused_with_the_choices(saved, command):
    status, _, err = command("dashboard", saved(REPORT), "--json", "--baseline", "tpu")
    assert status == 2
    assert "no figures for the device 'tpu'; choose from nvidia, x86" in err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_report_whose_name_is_not_utf_8_gets_its_page(saved, tmp_path):
    path = saved(REPORT).rename(tmp_path / os.fsdecode(b"caf\xe9.csv"))
    bb.dashboard(path, tmp_path / "page.html")
    assert "Export funnel: caf?.csv" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_file_past_the_limit_is_refused(saved):
    with open(path := saved(REPORT), "ab") as file:
        file.truncate(100 * MAX_BYTES)
    with pytest.raises(ValueError, match="limit of 64 MiB"):
        bb.dashboard(path)


@given(st.lists(st.floats(0, 1e9)), st.sampled_from([".3f", ",.3f", ",.0f", ".4e"]), st.booleans())
def test_numbers_are_read_under_the_files_decimal_mark(values, spec, comma):
    texts = ["0.5", *(format(abs(value), spec) for value in values)]
    cells = [text.translate(str.maketrans(".,", ",.")) if comma else text for text in texts]
    sheet = Sheet("", ["x"], enumerate([cell] for cell in cells), "")
    assert sheet.numbers("x") == [float(text.replace(",", "")) for text in texts]


def test_real_reports_give_their_known_figures(corpus, command):
    new = json.loads(command("dashboard", corpus / "reports/mlagility_v4_head.csv", "--json")[1])
    assert (new["models"], *new["stages"].values()) == (168, 164, 164, 154, 56)
    medians = {name: (s["n"], round(s["median"], 3)) for name, s in new["speedup"].items()}
    assert medians == {"groq": (128, 2.547), "nvidia": (144, 1.005)}
    old = bb.dashboard(corpus / "reports/mlagility_v1_tsp_gpu.csv")
    assert old == new | {"stages": {"assembles": 56}}
    assert command("dashboard", corpus / "reports/optimum_mteb_short_report.csv", "--json")[0] == 2

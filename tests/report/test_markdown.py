from istp_cli.report.elements import Callout, Cell, DefinitionList, ReportSection, Table
from istp_cli.report.markdown import render_markdown


def test_escapes_markup_in_titles_paragraphs_and_tables():
    table = Table(["set|name", "Units"], [[Cell("=SUM(A1)"), Cell("<b>_1_")]])
    section = ReportSection("<script>a</script>", ["<img src=x> & *b*", table])
    assert render_markdown([section]).splitlines()[::2] == [
        r"# \<script\>a\</script\>",
        r"\<img src=x\> \& \*b\*",
        r"| set\|name |      Units |",
        r"|  =SUM(A1) | \<b\>\_1\_ |",
    ]


def test_escapes_markup_in_callouts_definitions_and_cell_notes():
    blocks = [Callout("<b>", "<b>"), DefinitionList({"<b>": "<b>"}), Table(["a"], [[Cell("a", note="<b>")]])]
    assert render_markdown([ReportSection("a", blocks)]).count(r"\<b\>") == 5

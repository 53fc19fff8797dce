from console.output import LONG_TABLE, table


def test_a_long_table_is_laid_out_like_a_short_one(capsys):
    def printed(count):
        table("Title", ["name", ">ready", "state"], [["{0}\x1b[2J", 12345, None]] * count)
        return [line.rstrip() for line in capsys.readouterr().out.splitlines()]

    short, long = printed(2), printed(LONG_TABLE + 1)
    assert long[:4] == short and len(long) == LONG_TABLE + 3

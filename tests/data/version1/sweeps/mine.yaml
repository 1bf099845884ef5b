base: kea1
name: mine
mxu: {rows: 8}
